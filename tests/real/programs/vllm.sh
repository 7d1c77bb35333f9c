# vLLM's HTTP server, for tests/real/vllm_front.py. PyTorch comes from conda-forge, which has a build without CUDA.
vllm() {
    from_conda_forge vllm 'pytorch=2.14.1=cpu*' python=3.13 pip
    vllm/bin/python -m pip install --quiet --disable-pip-version-check --no-compile --no-deps \
        --requirement ../tests/real/programs/vllm.txt
}
once vllm vllm
