"""Prints the Rust table of bundled models, from the packages genai-prices and litellm. `cargo xtask prices` runs it.

Usage: table.py FOLDER, where both packages are installed.
"""
import datetime
import json
import re
import sys
from importlib.metadata import version
from pathlib import Path

sys.path.insert(0, sys.argv[1])
from genai_prices import data  # noqa: E402

# The provider in genai-prices, its prefix in litellm, its prefix in the table, and which of its models are taken.
# Only a model that others serve too has a prefix in the table, since its price then depends on who serves it.
SOURCES = [
    ("anthropic", "", "", r"claude-[a-z]+-(4-[5-9]|[5-9](-\d+)?)"),
    ("google", "gemini/", "", r"gemini-(2\.5|[3-9](\.\d+)?)-(?!live$)[a-z]+(-lite)?(-preview)?"),
    ("openai", "", "", r"gpt-4o(-mini|-2024-05-13)?|gpt-(4\.1|[5-9](\.\d+)?)(-(?!image$)[a-z]+)?|o3|o4-mini"),
    ("x-ai", "xai/", "", r"grok-[4-9](\.\d+)?"),
    ("deepseek", "deepseek/", "deepseek/", r"deepseek-(flash|v[4-9].*)"),
    ("groq", "groq/", "groq/", r"(openai|qwen|moonshotai)/.*|llama-3\.[13]-\d+b-(instant|versatile)"),
    ("mistral", "mistral/", "mistral/", r"(mistral-(large|medium|small|\d)|ministral|codestral|devstral)[^:]*"),
]
# Dollars for a thousand searches, from the vendors' price lists, for models that neither package gives a fee.
SEARCH_FEES = {"anthropic": 10.0, "openai": 10.0, "google": 14.0, "x-ai": 5.0}
# Models that only litellm lists apart, by their names there and in the table. A chat model has far lower limits than its
# family. What an alias stands for changes without notice, so it gets limits and no price.
CHAT_MODELS = r"gpt-[\d.]+-chat(-latest)?"
ALIASES = r"mistral/(mistral-large|codestral|devstral|magistral)(-small|-medium)?-latest"
# What genai-prices says of a model that Google's own API has replaced, and that Vertex AI still bills as before.
OWN_PRICE_ON_VERTEX = "Vertex AI pricing is separate"
FIELDS = ["input_mtok", "output_mtok", "cache_read_mtok", "cache_write_mtok", "web_searches_kcount"]

TODAY = datetime.datetime.now(datetime.timezone.utc).replace(minute=30)
LITELLM = json.loads(Path(sys.argv[1], "litellm/model_prices_and_context_window_backup.json").read_text())


def base(price):
    return float(getattr(price, "base", price) or 0)


def row(provider, model, limits):
    # Where the price depends on the hour, the highest is taken, so that a budget holds at any time.
    prices = max((model.get_prices(TODAY.replace(hour=hour)) for hour in range(24)), key=lambda it: base(it.input_mtok))
    dollars = [base(getattr(prices, field, None)) for field in FIELDS]
    per_search = limits.get("search_context_cost_per_query", {}).get("search_context_size_medium", 0)
    dollars[-1] = dollars[-1] or round(per_search * 1000.0, 6) or SEARCH_FEES.get(provider, 0.0)
    tiers = [tier.start for tier in getattr(prices.input_mtok, "tiers", [])]
    # A tier that starts after token 271,999 is the one for prompts over 272,000.
    windows = [model.context_window, limits.get("max_input_tokens"), *(round(start, -1) for start in tiers)]
    window = min(filter(None, windows), default=0)
    return window, cap_of(window, limits), dollars


def cap_of(window, limits):
    # For a model with no cap of its own, litellm repeats the window, which would leave no room for the input.
    cap = limits.get("max_output_tokens", 0)
    if cap in (window, limits.get("max_input_tokens")):
        return min(window // 4, 65_536)
    return cap


def litellm_row(limits, search_fee):
    keys = ["input_cost_per_token", "output_cost_per_token", "cache_read_input_token_cost"]
    dollars = [round(limits.get(key, 0) * 1e6, 6) for key in keys]
    window = 200_000 if "input_cost_per_token_above_200k_tokens" in limits else limits["max_input_tokens"]
    return window, cap_of(window, limits), [*dollars, 0.0, search_fee]


def line(name, window, cap, dollars):
    return f'    ("{name}", {window:_}, {cap:_}, {dollars}),'


def rows():
    for provider, in_litellm, in_table, pattern in SOURCES:
        for model in next(it for it in data.providers if it.id == provider).models:
            limits = LITELLM.get(in_litellm + model.id, {})
            if re.fullmatch(pattern, model.id) and not model.deprecated and (limits or not in_table):
                window, cap, dollars = row(provider, model, limits)
                if dollars[0] and dollars[1] and limits.get("mode", "chat") in ("chat", "responses"):
                    yield line(in_table + model.id, window, cap, dollars)
                    if OWN_PRICE_ON_VERTEX in (model.price_comments or "") and model.id in LITELLM:
                        yield line("vertex/" + model.id, *litellm_row(LITELLM[model.id], dollars[-1]))
    for name, limits in LITELLM.items():
        if re.fullmatch(CHAT_MODELS, name):
            yield line(name, *litellm_row(limits, SEARCH_FEES["openai"]))
        elif re.fullmatch(ALIASES, name):
            yield line(name, *litellm_row(limits, 0.0)[:2], [0.0] * 5)


def price_lists():
    for provider, *_ in SOURCES:
        yield f"//! - <{next(it for it in data.providers if it.id == provider).pricing_urls[0]}>"


PRICE_LISTS = "\n".join(price_lists())

print(f"""//! The figures of the bundled models, as of {TODAY.date()}. `cargo xtask prices` writes this file.
//!
//! Prices are the vendors' list prices, as `genai-prices` {version("genai-prices")} records them from these pages:
//!
{PRICE_LISTS}
//!
//! Output caps are from `model_prices_and_context_window_backup.json` in `litellm` {version("litellm")}, and so are the rows for
//! `vertex/`, for chat models and for aliases with no price. Where that file only repeats the window, as it does for
//! xAI and most of Mistral, the cap is our own: a quarter of the window, and at most 65,536. A fee for searches that
//! neither package gives is the one for the vendor's other models.
//!
//! A window is the smaller of the two packages' figures. Where a vendor charges more for long prompts, the window ends
//! where that begins, so that the price holds for every request that fits.

/// Id, context window, output cap, and dollars for a million tokens of input, output, cache reads and cache writes,
/// and for a thousand searches. Zero stands for no figure.
pub(super) type Row = (&'static str, u64, u64, [f64; 5]);

pub(super) const MODELS: &[Row] = &[""", *sorted(rows()), "];", sep="\n")
