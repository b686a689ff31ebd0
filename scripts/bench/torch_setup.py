"""The settings under which every script here runs PyTorch and transformers."""

import torch
import transformers


def set_up_torch() -> None:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.set_float32_matmul_precision("highest")  # fp32 means fp32, not TF32
    # cuDNN's attention builds a plan for every new length, and each decode step has one.
    torch.backends.cuda.enable_cudnn_sdp(False)
