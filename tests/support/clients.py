"""The official clients, each asked in its own way. They return the text that they were given, or raise."""

import warnings

import ollama
import openai


def client_errors():
    # Importing it takes seconds, and each worker collects every test.
    import anthropic

    return openai.APIError, anthropic.APIError, ollama.ResponseError


def ask(speaker, root, body, stream=True):
    fields = {name: value for name, value in body.items() if name != "stream"}
    return _ASK[speaker.name](root, fields, stream)


def _openai(root):
    return openai.OpenAI(base_url=f"{root}/v1", api_key="any", max_retries=0)


def _responses(root, fields, stream):
    with _openai(root) as client:
        if not stream:
            return client.responses.create(**fields).output_text
        return "".join(
            event.delta
            for event in client.responses.create(**fields, stream=True)
            if event.type == "response.output_text.delta"
        )


def _completions(root, fields, stream):
    with _openai(root) as client, warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        answer = client.completions.create(**fields, stream=stream)
        return "".join(choice.text for part in (answer if stream else [answer]) for choice in part.choices)


def _messages(root, fields, stream):
    import anthropic

    with anthropic.Anthropic(base_url=root, api_key="any", max_retries=0) as client:
        if stream:
            with client.messages.stream(**fields) as events:
                message = events.get_final_message()
        else:
            message = client.messages.create(**fields)
    return "".join(block.text for block in message.content if block.type == "text")


def _ollama_chat(root, fields, stream):
    with ollama.Client(root) as client:
        answer = client.chat(**fields, stream=stream)
        return "".join(part.message.content for part in (answer if stream else [answer]))


def _ollama_generate(root, fields, stream):
    with ollama.Client(root) as client:
        answer = client.generate(**fields, stream=stream)
        return "".join(part.response for part in (answer if stream else [answer]))


_ASK = {
    "responses": _responses,
    "completions": _completions,
    "messages": _messages,
    "ollama_chat": _ollama_chat,
    "ollama_generate": _ollama_generate,
}
