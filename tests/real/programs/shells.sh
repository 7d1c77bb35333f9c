# Debian's curl and zsh, with the libraries that this machine lacks, to run the commands that Tachograph prints.
shells() {
    local missing
    [ "$(id -u)" != 0 ] || apt-get update -qq
    missing=$(apt-get install --simulate --no-install-recommends curl zsh | awk '$1 == "Inst" && $2 ~ /^lib/ { print $2 }')
    mkdir shells
    (
        cd shells
        # shellcheck disable=SC2086
        apt-get download -qq curl zsh $missing
        for package in *.deb; do dpkg --extract "$package" .; done
        rm -rf ./*.deb usr/share
    )
}

once shells shells
