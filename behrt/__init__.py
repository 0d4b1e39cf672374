"""The core that training, export and serving share: schema, tasks, tokenizer, model, artifacts."""

import os

# Both libraries read these once, on import. Telemetry would open outbound connections.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
