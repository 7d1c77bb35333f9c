# Its makers' build for this machine. Their `opencode-ai` package only chooses among these, with an install script.
opencode() {
    local build
    command -v npm >/dev/null || { echo "opencode comes from npm: install Node.js, then run this again" >&2; exit 1; }
    build=$(node --print '`opencode-${process.platform}-${process.arch}`')
    mkdir opencode
    (
        cd opencode
        tar --extract --gzip --strip-components 1 --file "$(npm pack --silent "$build@1.19.5")"
        rm ./*.tgz
    )
}
once opencode opencode
