"""Small models with random weights, saved in folders as each library saves them."""

import torch

KINDS = {"registers": (14, 4), "patch16": (16, 0), "timm": (16, 2)}
"""The patch size and the number of registers of each ViT."""
_SMALL = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 64}


def save_model(kind, folder):
    """Returns the library's own model."""
    import timm
    import transformers

    torch.manual_seed(0)
    if kind == "timm":
        settings = {"reg_tokens": 2, "depth": 3}
        model = timm.create_model("test_vit", num_classes=0, **settings)
        timm.models._hub.save_for_hf(model, folder, model_args=settings, safe_serialization=True)
        return model.eval()
    config = {
        "registers": lambda: transformers.Dinov2WithRegistersConfig(patch_size=14, num_register_tokens=4, **_SMALL),
        "patch16": lambda: transformers.ViTConfig(patch_size=16, **_SMALL),
        "cnn": lambda: transformers.ResNetConfig(hidden_sizes=[8, 16], depths=[1, 1], embedding_size=8),
    }[kind]()
    model = transformers.AutoModel.from_config(config)
    model.save_pretrained(folder)
    return model.eval()
