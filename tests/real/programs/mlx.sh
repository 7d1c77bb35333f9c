# Apple's model server, on the processor. The packages that it shares with vLLM take the same versions.
mlx() {
    "${PYTHON:-python3}" -m venv mlx
    mlx/bin/python -m pip install --quiet --disable-pip-version-check --no-compile \
        --constraint ../tests/real/programs/vllm.txt 'mlx[cpu]==0.32.5' mlx-lm==0.32.2
}
once mlx mlx
