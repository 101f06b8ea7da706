"""The names and shapes in a state_dict of a language model that takes 1 GiB in bfloat16."""

from resnet import Shapes


def language_model_shapes() -> Shapes:
    """These are the tensors of Qwen2.5-0.5B, with 27 layers where that model has 24."""
    words, width, key_width, inner_width = 151_936, 896, 128, 4864
    layer: Shapes = {
        "self_attn.q_proj.weight": (width, width),
        "self_attn.q_proj.bias": (width,),
        "self_attn.k_proj.weight": (key_width, width),
        "self_attn.k_proj.bias": (key_width,),
        "self_attn.v_proj.weight": (key_width, width),
        "self_attn.v_proj.bias": (key_width,),
        "self_attn.o_proj.weight": (width, width),
        "mlp.gate_proj.weight": (inner_width, width),
        "mlp.up_proj.weight": (inner_width, width),
        "mlp.down_proj.weight": (width, inner_width),
        "input_layernorm.weight": (width,),
        "post_attention_layernorm.weight": (width,),
    }
    return {
        "model.embed_tokens.weight": (words, width),
        **{f"model.layers.{i}.{name}": shape for i in range(27) for name, shape in layer.items()},
        "model.norm.weight": (width,),
    }
