# The probes of `bench probe`. `check` names how one is run. `fixes` are chosen by the mode of failure, else `any`.
# A `remedy` is that of the server, from captures/servers; where the server is not known, one that is true of any.
- id: chat
  check: ask
  stream: false
  prompt: "Reply with exactly this word and nothing else: lantern"
  expect: {pattern: '(?i)lantern'}
  fixes:
    token_limit: {remedy: thinking}
    any: Check that the model is an instruction-tuned one, and that the server applies its chat template.

- id: tool_call
  check: ask
  prompt: Use the add tool to add 19 and 23.
  tools:
    - &add
      name: add
      description: Adds two whole numbers.
      parameters:
        type: object
        properties: {a: {type: integer}, b: {type: integer}}
        required: [a, b]
      result: {sum: 42, receipt: QD-7305}
  expect:
    calls: [{name: add, arguments: {a: 19, b: 23}}]
  fixes:
    wrong_arguments: &weak The call arrives, so the server is right; choose a larger model, or a finer quantisation.
    wrong_tool: *weak
    token_limit: {remedy: thinking}
    any: {remedy: tools}

- id: tool_result
  check: ask
  steps: 3
  prompt: Use the add tool to add 19 and 23, then tell me the receipt code that it gives.
  tools: [*add]
  expect: {calls: [add], other_calls: true, pattern: '(?i)QD\W?7305'}
  fixes:
    no_call: {remedy: tools}
    leaked_call: {remedy: tools}
    backend_error: {remedy: tools}
    token_limit: {remedy: thinking}
    any: Check that the chat template shows messages of the role `tool` to the model; if it does, choose a larger model.

- id: hermes_request
  check: agent_request
  # As Hermes 0.19 sends its first request.
  max_tokens: 65536
  tokens: 12000
  prompt: "Use no tool. Reply with exactly this word and nothing else: ready"
  tools: [*add]
  fixes:
    limit_refused: >-
      Give `tachograph run` or `serve` --max-tokens 4096, or set model.max_tokens to 4096 in Hermes' config.yaml.
      The server refuses a higher limit, such as Hermes' own 65536, and took the same request with 4096.
    limit_field_refused: >-
      Give `tachograph run` or `serve` --max-tokens 4096. The server refuses the field max_tokens, which Hermes sends,
      and the proxy then sends max_completion_tokens.
    context_too_small: {remedy: context}
    any: {remedy: tools}

- id: streaming
  check: streaming
  prompt: Count from one to twenty in words, with commas between them.
  fixes:
    protocol: Upgrade the server, whose stream would break the client that Hermes uses.
    any: Turn off buffering and compression in whatever stands before the server, such as proxy_buffering in nginx.

- id: usage
  check: usage
  prompt: "{filler} Say hello."
  # Without it Hermes estimates, and so compresses too early or too late.
  essential: false
  fixes:
    wrong_usage: Use a server or a gateway that counts tokens; until then no count or rate of this one can be trusted.
    any: Upgrade to a server that honours stream_options.include_usage; until then token counts and rates are estimates.

- id: tool_choice
  check: tool_choice
  # Hermes sends none.
  essential: false
  prompt: Say hello.
  tempting_prompt: Use the add tool to add 19 and 23.
  tools: [*add]
  fixes:
    any: Do not rely on tool_choice here, or use a server that enforces it. Hermes itself sends none.

- id: reasoning
  check: reasoning
  prompt: A shelf holds 7 rows of 8 jars, and 6 jars are taken away. How many are left? Answer with the number.
  max_tokens: 2048
  fixes:
    any: {remedy: thinking}
    empty_reply: Check the chat template and its stop words; the reply ended with no text.

- id: recall
  check: recall
  # The sentinel comes first, since servers that cut a prompt drop its start.
  prompt: "The harbour number is {sentinel}. Remember it.\n\n{filler}\n\nWhat is the harbour number? Reply with the number alone."
  fixes:
    context_truncated: {remedy: context}
    backend_error: {remedy: context}
    token_limit: {remedy: thinking}
    any: Choose a model that was trained for this length, and do not quantise its KV cache below 8 bits.

- id: context
  check: context
  tokens: 64000
  prompt: "{filler}\n\nReply with one word."
  fixes:
    any: {remedy: context}

- id: concurrency
  check: concurrency
  at_once: 6
  prompt: "Reply with exactly this number and nothing else: {sentinel}"
  fixes:
    mixed_up: The server gave one request another's reply. Upgrade it, and run one request at a time until then.
    token_limit: {remedy: thinking}
    wrong_answer: Choose a larger model; this one did not copy a number.
    any: {remedy: concurrency}
