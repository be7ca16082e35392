"""A small random model of any causal family, made by shrinking the family's default config."""

import re

import torch
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedConfig

DEPTH = 4
MOST_WEIGHTS = 20_000_000

# The first pattern that matches the whole of a setting's name gives its value.
_SIZES = {
    r"(num|n)_(hidden_|decoder_|encoder_)?layers?|(en|de)coder_layers|depth": DEPTH,
    r"hidden_size|d_model|n_embd|n_embed|emb_dim|(input_|output_)?embedding_(size|dim)": 64,
    r"word_embed_proj_dim|lru_width|attention_hidden_size|embed_dim": 64,
    r".*(num|n)_(key_value|kv)_heads": 4,
    r"(num|n)_(attention_)?heads?|.*_attention_heads|index_n_heads|linear_num_.*heads": 4,
    r"qk_head_dim": 32,
    r"rotary_dim": 8,
    r".*head_dim|kv_channels|d_head|.*lora_rank": 16,
    r".*intermediate_size.*|.*ffn_dim|.*ffn_hidden_size|d_ff|dff|d_inner|n_inner|dim_ff": 48,
    r"(moe_)?(num|n)_(local_|routed_)?experts": 4,
    r"num_experts_per_tok(en)?|moe_topk|moe_k|top_k_experts|moe_top_k": 2,
    r"n_group|topk_group|num_expert_group|n_groups|mamba_n_groups": 1,
    r"num_kv_shared_layers|zero_expert_num": 0,
    r"first_k_dense_replace|num_dense_layers": 1,
    r"vocab_size(_per_layer_input)?": 112,
    r"(mamba_d_state|(ssm_)?state_size|hidden_size_per_layer_input|(mamba_)?chunk_size)": 8,
    # Shorter than the prompts, so that a path that ignores them is found out.
    r"sliding_window(_size)?|window_size|attention_chunk_size|attention_window_size": 5,
    r"initializer_range|init_std": 0.1,
}
_MAMBA_2 = {"mamba_n_heads": 8, "mamba_d_head": 16}
_INDEXER = {"indexer_n_heads": 2, "indexer_kv_heads": 1, "indexer_head_dim": 16}
_INDEXER |= {"indexer_budget": 8, "indexer_compress_ratio": 2}
_ZAMBA = {"layers_block_type": ["mamba", "hybrid"] * 2}
_ROPE = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [3, 3, 2]}
# What the patterns cannot guess.
_CHANGES = {
    "bamba": _MAMBA_2 | {"attn_layer_indices": [1]},
    "cohere_compass_text": {"rope_parameters": {"full_attention": _ROPE}},
    "dbrx": {"attn_config": {"kv_n_heads": 4, "rope_theta": 1e4, "clip_qkv": 8}},
    "dots1": {"n_routed_experts": 4, "n_shared_experts": 1},
    "dots3_note_text": {"swa_num_attention_heads": 4, "swa_num_key_value_heads": 4},
    "falcon_h1": _MAMBA_2 | {"mamba_d_ssm": 128},
    "gemma4_text": {"global_head_dim": 32, "num_kv_shared_layers": 2}
    | {"layer_types": ["sliding_attention", "full_attention"] * 2},
    "gpt_neo": {"attention_types": [[["global", "local"], 2]]},
    "granitemoehybrid": _MAMBA_2 | {"layer_types": ["mamba", "attention"] * 2},
    "granite": {"residual_multiplier": 0.22},
    "granitemoe": {"residual_multiplier": 0.22},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1},
    "laguna": {"num_attention_heads_per_layer": [4] * DEPTH},
    "lfm2": {"layer_types": ["conv", "full_attention"] * 2},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"] * 2},
    "mamba2": {"num_heads": 8},
    "mimo_v2_flash": {"num_key_value_heads": 2, "head_dim": 24},
    # Its cache obeys the window and its mask does not, so decoding has no one right answer.
    "moshi": {"sliding_window": 64},
    "qwen4_exp_text": _INDEXER,
    "reformer": {"axial_pos_embds_dim": (32, 32), "attn_layers": ["local"] * DEPTH},
    "xlm": {"causal": True},
    "xlstm": {"hidden_size": 128, "embedding_dim": 128},
    "xmod": {"default_language": "en_XX"},
    "zamba": _ZAMBA | {"attention_hidden_size": 128},
    "zamba2": _ZAMBA | {"attention_hidden_size": 128, "attention_head_dim": 32},
    "zaya": {"num_experts_per_tok": 1},
}


def _shrunk(config):
    """The settings that make `config` small."""
    values = {name: value for name, value in vars(config).items() if not name.startswith("_")}
    depth = getattr(config, "num_hidden_layers", None)
    kept = _layers_to_keep(values.get("layer_types"), depth)
    changes = {}
    for name, value in values.items():
        size = next((size for key, size in _SIZES.items() if re.fullmatch(key, name)), None)
        if isinstance(value, PreTrainedConfig):
            changes[name] = _settings(value) | _shrunk(value) | _CHANGES.get(value.model_type, {})
        elif size is not None and _is_sized(name, value):
            changes[name] = size
        elif isinstance(value, list) and len(value) == depth and kept:
            changes[name] = [value[index] for index in kept]
        elif name.endswith("token_id") and isinstance(value, int | list):
            changes[name] = 1 if name == "pad_token_id" else 0
        elif name == "is_decoder":
            changes[name] = True
    return changes


def _settings(config):
    """Without those of single layers, which the config derives again."""
    return {name: value for name, value in config.to_dict().items() if name != "per_layer_config"}


def _is_sized(name, value):
    """Whether a setting is in use. Some that the model needs have no default."""
    if value is None:
        return name in ("head_dim", "num_key_value_heads", "num_experts_per_tok")
    return type(value) in (int, float) and value > 0


def _layers_to_keep(layer_types, depth):
    """The first and last layers, and the first of each kind."""
    if not isinstance(depth, int) or depth < DEPTH:
        return None
    firsts = [layer_types.index(kind) for kind in dict.fromkeys(layer_types or ())]
    wanted = dict.fromkeys([0, depth - 1, *firsts, *range(depth)])
    return sorted(list(wanted)[:DEPTH])


def small_model(family, **changes):
    """Raises ValueError, before it takes any memory, if the model would be large."""
    options = _shrunk(AutoConfig.for_model(family)) | _CHANGES.get(family, {}) | changes
    config = AutoConfig.for_model(family, **options)
    if getattr(config.get_text_config(), "attn_logit_softcapping", None):
        config._attn_implementation = "eager"
    with torch.device("meta"):
        shapes = AutoModelForCausalLM.from_config(config)
    count = sum(values.numel() for values in (*shapes.parameters(), *shapes.buffers()))
    if count > MOST_WEIGHTS:
        name, _ = max(shapes.state_dict().items(), key=lambda item: item[1].numel())
        raise ValueError(f"it would have {count:,} weights, the most in {name}")
    torch.manual_seed(0)
    module = AutoModelForCausalLM.from_config(config, dtype=torch.float32).eval()
    # Norms that do nothing, and layers that start at zero, would hide mistakes.
    with torch.no_grad():
        for weight in module.parameters():
            weight += 0.05 * torch.randn_like(weight)
    return module
