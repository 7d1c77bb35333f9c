"""A lost prefix cache: `loss` weighs the counts and the `waits`, and `causes` says why."""
