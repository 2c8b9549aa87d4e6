"""The virtual GPU: tensors without data, `torch.cuda`, the allocator and files. It reads no source and no hints."""
