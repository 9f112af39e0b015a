"""A GPU simulated on the CPU, which raises where a real one would: on an operation that mixes devices."""

from weakref import WeakSet

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

DEVICE = torch.device("cuda")
_CROSS_DEVICE_FUNCTIONS = {"copy_", "_has_compatible_shallow_copy_type", "__set__"}


class SimulatedGPU(TorchFunctionMode):
    """All tensors stay on the CPU. Those in `gpu_storages` report `DEVICE`, as do the results computed from them."""

    def __init__(self):
        super().__init__()
        self.gpu_storages = WeakSet()
        self.gpu_call_count = 0
        self.errors = []  # also those that a fallback catches

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        name = getattr(function, "__name__", "")
        if function == torch.Tensor.device.__get__:
            return DEVICE if self._is_on_gpu(args[0]) else function(*args)
        if name in ("to", "cpu"):
            return self._move_tensor(args[0], *(args[1:] if name == "to" else ["cpu"]), **kwargs)
        if name in _CROSS_DEVICE_FUNCTIONS:
            return function(*args, **kwargs)
        uses_gpu = self._check_devices(name, args, kwargs)
        if (device := kwargs.get("device")) is not None and (uses_gpu := torch.device(device).type == DEVICE.type):
            kwargs["device"] = "cpu"
        if uses_gpu and (name in ("numpy", "__array__") or kwargs.get("generator")):
            self._raise_error(f"{name} needs a CPU tensor")
        result = function(*args, **kwargs)
        return self._mark_on_gpu(result) if uses_gpu else result

    def _check_devices(self, name, args, kwargs):
        """Return whether any argument is on the GPU, in which case all but scalars and indices have to be."""
        tensors = _list_tensors((args, kwargs))
        if not any(map(self._is_on_gpu, tensors)):
            return False
        if name in ("__getitem__", "__setitem__"):
            tensors = _list_tensors((args[0], args[2:]))
        if any(tensor.dim() and not self._is_on_gpu(tensor) for tensor in tensors):
            self._raise_error(f"{name} got tensors on two devices")
        self.gpu_call_count += 1
        return True

    def _move_tensor(self, tensor, *args, copy=False, **kwargs):
        if args and isinstance(other := args[0], torch.Tensor):
            args = (DEVICE if self._is_on_gpu(other) else "cpu", other.dtype)
        device, dtype, *_ = torch._C._nn._parse_to(*args, **kwargs)
        to_gpu = self._is_on_gpu(tensor) if device is None else device.type == DEVICE.type
        result = tensor.to(None if to_gpu else device, dtype, copy=copy or to_gpu != self._is_on_gpu(tensor))
        return self._mark_on_gpu(result) if to_gpu else result

    def _raise_error(self, message):
        self.errors.append(message)
        raise RuntimeError(message)

    def _mark_on_gpu(self, result):
        self.gpu_storages.update(tensor.untyped_storage() for tensor in _list_tensors(result))
        return result

    def _is_on_gpu(self, tensor):
        return tensor.untyped_storage() in self.gpu_storages


def _list_tensors(values):
    return [value for value in tree_leaves(values) if isinstance(value, torch.Tensor)]
