"""Gives every key a request limit for each model, which otherwise needs a database."""

import json
import os

from litellm.proxy._types import UserAPIKeyAuth

LIMITS = json.loads(os.environ["ARENA_MODEL_LIMITS"])


async def limited_key(request: object, api_key: str) -> UserAPIKeyAuth:
    return UserAPIKeyAuth(api_key=api_key, metadata={"model_rpm_limit": LIMITS})
