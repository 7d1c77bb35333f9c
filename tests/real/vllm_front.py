"""vLLM's real HTTP server (validation, template, tool parsers, streams) over a scripted engine, with no GPU.

It runs in vLLM's own environment, and uses its internal names, so the version is pinned. The engine says what stands
between SAY<< and >>SAY in the prompt, unless the assistant has spoken since. Otherwise it counts to ten.
"""

import asyncio
import re

import vllm.platforms
from vllm.platforms.cpu import CpuPlatform

_ASSISTANT = "<|im_start|>assistant\n"


class NoKernels(CpuPlatform):
    @classmethod
    def check_and_update_config(cls, config):
        """There is no worker to configure."""


class Engine:
    errored, is_running, input_processor = False, True, None

    def __init__(self, config, renderer):
        self.vllm_config, self.model_config, self.renderer = config, config.model_config, renderer

    def check_admission(self, *_, **__):
        pass

    async def _nothing(self, *_, **__):
        pass

    is_tracing_enabled = do_log_stats = check_health = abort = _nothing

    async def generate(self, prompt, params, request_id, **_):
        from vllm.outputs import CompletionOutput, RequestOutput
        from vllm.sampling_params import RequestOutputKind

        tokenizer, asked = self.renderer.tokenizer, prompt["prompt_token_ids"]
        unanswered = tokenizer.decode(asked).removesuffix(_ASSISTANT).rpartition(_ASSISTANT)[2]
        said = re.search(r"SAY<<(.*?)>>SAY", unanswered, re.S)
        text = said[1] if said else "One, two, three, four, five, six, seven, eight, nine and ten."
        tokens = tokenizer.encode(text, add_special_tokens=False) * (params.max_tokens if params.ignore_eos else 1)
        reason = "length" if len(tokens) >= params.max_tokens else "stop"
        tokens = [*tokens, tokenizer.eos_token_id][: params.max_tokens]

        def output(part, reason):
            choice = CompletionOutput(0, tokenizer.decode(part, skip_special_tokens=True), part, None, None)
            choice.finish_reason = reason
            return RequestOutput(request_id, None, asked, None, [choice], bool(reason), num_cached_tokens=0)

        parts = [[token] for token in tokens] if params.output_kind == RequestOutputKind.DELTA else [tokens]
        for number, part in enumerate(parts, 1):
            await asyncio.sleep(0.02)
            yield output(part, reason if number == len(parts) else None)


async def main():
    # These modules read the platform when they are imported.
    vllm.platforms._current_platform = NoKernels()
    import uvicorn
    from vllm import AsyncEngineArgs, envs
    from vllm.config import VllmConfig
    from vllm.entrypoints.common.cli_args import make_arg_parser
    from vllm.entrypoints.launchers.api_server.app_state import init_app_state
    from vllm.entrypoints.launchers.app import build_app
    from vllm.renderers import renderer_from_config
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    args = make_arg_parser(FlexibleArgumentParser()).parse_args()
    engine_args = AsyncEngineArgs.from_cli_args(args)
    envs.VLLM_CPU_KVCACHE_SPACE = 0
    args.structured_outputs_config = engine_args.create_structured_outputs_config()
    config = VllmConfig(
        model_config=engine_args.create_model_config(), structured_outputs_config=args.structured_outputs_config
    )
    app = build_app(args, ("generate",), config.model_config)
    await init_app_state(Engine(config, renderer_from_config(config)), app.state, args, ("generate",))
    await uvicorn.Server(uvicorn.Config(app, "127.0.0.1", args.port, lifespan="off", log_level="warning")).serve()


if __name__ == "__main__":
    asyncio.run(main())
