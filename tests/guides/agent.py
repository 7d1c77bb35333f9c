"""The agent of the guides. It runs each command that the model asks for, until the model answers.

Usage: python agent.py [--count-steps] TASK
"""

import http.client
import json
import os
import subprocess
import sys
from urllib.parse import urlsplit

RULES = "".join(f"Rule {number}: read a file before you change it, and say what you did.\n" for number in range(1, 121))


def tool(name, argument):
    parameters = {"type": "object", "properties": {argument: {"type": "string"}}}
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


def ask(messages):
    """Returns the reply as a message."""
    url = urlsplit(os.environ["OPENAI_BASE_URL"])
    body = {"model": "small", "stream": True, "messages": messages}
    body["tools"] = [tool("shell", "command"), tool("browser", "url")]
    connection = http.client.HTTPConnection(url.netloc)
    connection.request("POST", f"{url.path}/chat/completions", json.dumps(body), {"Content-Type": "application/json"})
    reply = connection.getresponse()
    if reply.status != 200:
        sys.exit(f"agent: HTTP {reply.status}")
    events = [json.loads(line[6:]) for line in reply.read().splitlines() if line.startswith(b"data: {")]
    deltas = [choice["delta"] for event in events for choice in event["choices"]]
    # The simulated server sends each call in one piece.
    calls = [call for delta in deltas for call in delta.get("tool_calls", [])]
    return {"role": "assistant", "content": "".join(delta.get("content", "") for delta in deltas), "tool_calls": calls}


history = [{"role": "user", "content": sys.argv[-1]}]
for step in range(1, 21):
    count = f"Step {step} of 20.\n" if "--count-steps" in sys.argv else ""
    history.append(message := ask([{"role": "system", "content": count + RULES}, *history]))
    if not message["tool_calls"]:
        print(message["content"])
        break
    for call in message["tool_calls"]:
        command = json.loads(call["function"]["arguments"])["command"]
        done = subprocess.run(command, shell=True, capture_output=True, text=True, check=False)
        result = json.dumps({"output": done.stdout + done.stderr, "exit_code": done.returncode})
        history.append({"role": "tool", "tool_call_id": call["id"], "content": result})
