"""The paper's pipeline: exemplars from Stable Diffusion, and DIFT features."""
