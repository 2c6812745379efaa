"""A pretend GPU, so that the CUDA and MPS paths run on any machine.

Values stay on the CPU. A storage that would be on the GPU carries a tag, and each operation is held to the
rules that torch has for real devices:

- its tensors lie on one device, apart from scalars, copies and indices;
- only CPU tensors become numpy arrays, and a generator draws on its own device;
- MPS has no float64, lacks some kernels, pools only whole blocks, and trains batch norm only when contiguous;
- a CUDA graph's capture cannot wait for the device or compile. It changes nothing, and a replay repeats
  the captured operations on the same memory, without running any Python.

It knows nothing of speed, memory, streams or a real kernel's rounding.

    with PretendGpu("cuda") as gpu:
        ...
    assert gpu.operations and not gpu.faults
"""

import functools
import threading
import traceback
from contextlib import ExitStack, contextmanager, nullcontext
from importlib.resources import files
from types import SimpleNamespace
from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

MEMORY = 2 * 10**9
TURING, AMPERE = (7, 5), (8, 0)  # compute capabilities: bfloat16 came with the second
WAITING = {"_local_scalar_dense", "nonzero", "equal", "masked_select", "_unique2", "_linalg_check_errors"}
COPYING = {"copy_", "_foreach_copy_"}
INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
DECOMPOSED = torch._C.DispatchKey.CompositeImplicitAutograd


class DeviceFault(RuntimeError):
    """What would fail on a real GPU."""


def tensors_in(value):
    if isinstance(value, Tensor):
        return [value]
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in tensors_in(item)]
    return []


def on_gpu(tensor):
    with torch._C.DisableTorchFunction():
        return hasattr(tensor.untyped_storage(), "on_gpu")


def put_on_gpu(value):
    with torch._C.DisableTorchFunction():
        for tensor in tensors_in(value):
            tensor.untyped_storage().on_gpu = True
    return value


@functools.cache
def declared_kernels():
    """torch's own list of operations, which names the devices that each has a kernel for."""
    listing = (files("torchgen") / "packaged/ATen/native/native_functions.yaml").read_text("utf-8")
    return {entry.partition("(")[0]: entry for entry in listing.split("\n- func: ")[1:]}


@functools.cache
def runs_on_mps(name):
    entry = declared_kernels().get(name, "")
    if "MPS" in entry or "Composite" in entry:
        return True
    if delegate := entry.partition("structured_delegate: ")[2]:
        return runs_on_mps(delegate.split()[0])
    return "dispatch:" not in entry


@functools.cache
def describe(operation):
    """Its name, whether torch builds it from other operations, and the arguments that it writes to."""
    schema = operation._schema
    written = [
        (position, argument.name)
        for position, argument in enumerate(schema.arguments)
        if argument.alias_info and argument.alias_info.is_write
    ]
    is_composite = torch._C._dispatch_has_kernel_for_dispatch_key(operation.name(), DECOMPOSED)
    return schema.name.partition("::")[2], is_composite, written


class ThreadState(threading.local):
    graph = None  # the one being captured
    unchecked = False  # inside the pretend GPU's own work
    gpu_call = False  # inside a call on GPU tensors, whose C++ makes further tensors "on the CPU"
    in_optimiser = False


class Graph:
    """Stands in for `torch.cuda.CUDAGraph`."""

    def __init__(self, gpu):
        self.gpu, self.steps, self.overwritten = gpu, [], []

    def record(self, operation, args, kwargs, written):
        def frozen(value):  # the same memory, whatever becomes of the tensor's shape later
            if isinstance(value, list | tuple):
                return [frozen(item) for item in value]
            return value.detach() if isinstance(value, Tensor) else value

        self.overwritten += [(tensor.detach(), tensor.clone()) for tensor in written]
        step = functools.partial(operation, *frozen(args), **{k: frozen(v) for k, v in kwargs.items()})
        result = operation(*args, **kwargs)
        self.steps.append((step, [] if written else frozen(tensors_in(result))))
        return result

    @contextmanager
    def unobserved(self):
        with self.gpu.setting(unchecked=True), torch._C.DisableTorchFunction(), torch.inference_mode():
            yield

    @contextmanager
    def capture(self, **_options):
        with self.gpu.setting(graph=self):
            yield
        with self.unobserved():
            for tensor, before in reversed(self.overwritten):
                tensor.copy_(before)

    def replay(self):
        self.gpu.replays += 1
        with self.unobserved():
            for step, outputs in self.steps:
                for output, result in zip(outputs, tensors_in(step())):
                    output.copy_(result)


class Calls(TorchFunctionMode):
    """Sees the calls that Python makes, which is where devices are named and asked for."""

    def __init__(self, gpu):
        super().__init__()
        self.gpu = gpu

    def __torch_function__(self, function, _types, args=(), kwargs=None):
        gpu, name, kwargs = self.gpu, function.__name__, dict(kwargs or {})
        if name == "__get__":
            attribute = function.__self__.__name__
            if attribute in gpu.attributes and on_gpu(args[0]):
                return gpu.attributes[attribute]
            return function(*args)
        if function is torch.device or name == "_parse_to":
            return function(*args, **kwargs)
        if name in ("to", "cpu", "cuda"):
            return self.move(name, args[0], args[1:], kwargs)
        if name in ("numpy", "__array__") and on_gpu(args[0]) and not kwargs.get("force"):
            gpu.fault("numpy() of a GPU tensor")
        if name in ("tolist", "numpy") and on_gpu(args[0]):
            gpu.wait(name)

        kwargs.pop("pin_memory", None)
        if kwargs.get("device") is None:
            for_gpu = any(map(on_gpu, tensors_in([*args, *kwargs.values()])))
        else:
            for_gpu, kwargs["device"] = gpu.is_named(kwargs["device"]), "cpu"
            # As in `empty_like(x, device=...)`: the device that is named wins over that of x.
            if args and isinstance(args[0], Tensor) and on_gpu(args[0]) != for_gpu:
                args = self.move("to", args[0], [gpu.device if for_gpu else "cpu"], {}), *args[1:]
        if (generator := kwargs.get("generator")) and gpu.is_named(generator.device) != for_gpu:
            gpu.fault("the generator is on another device")
        if for_gpu and name in ("tensor", "as_tensor", "new_tensor") and not isinstance(args[-1], Tensor):
            gpu.wait("a transfer")
            with gpu.setting(unchecked=True):
                return gpu.receive(function(*args, **kwargs).clone())
        with gpu.setting(gpu_call=for_gpu):
            return function(*args, **kwargs)

    def move(self, name, tensor, args, kwargs):
        gpu = self.gpu
        if name != "to":
            args = [name]
        places = [a for a in (*args, kwargs.get("device")) if isinstance(a, str | torch.device | Tensor)]
        place = places[0] if places else tensor
        to_gpu = on_gpu(place) if isinstance(place, Tensor) else gpu.is_named(place)
        args = ["cpu" if gpu.is_named(arg) else arg for arg in args]
        if "device" in kwargs:
            kwargs["device"] = "cpu"
        # torch's optimisers group their tensors in C++, which sees the true device and "moves" them there.
        if to_gpu == on_gpu(tensor) or gpu.thread.in_optimiser:
            return tensor.to(*args, **kwargs)
        gpu.wait("a transfer")
        with gpu.setting(unchecked=True):
            moved = tensor.to(*args, **kwargs | {"copy": True})
        return gpu.receive(moved) if to_gpu else moved


class Operations(TorchDispatchMode):
    """Sees each operation under those calls, also in the backward pass, and applies the rules."""

    def __init__(self, gpu):
        super().__init__()
        self.gpu = gpu

    def __torch_dispatch__(self, operation, _types, args=(), kwargs=None):
        gpu, kwargs = self.gpu, kwargs or {}
        if gpu.thread.unchecked:
            return operation(*args, **kwargs)
        name, is_composite, writes = describe(operation)
        given = tensors_in([*args, *kwargs.values()])
        is_new = not given or name == "lift_fresh"
        if not (any(map(on_gpu, given)) or (is_new and gpu.thread.gpu_call)):
            return operation(*args, **kwargs)
        if is_composite and name != "pad":  # inference mode hands these over whole
            with self:
                return operation._op_dk(DECOMPOSED, *args, **kwargs)

        gpu.operations += 1
        written = tensors_in([args[at] if at < len(args) else kwargs.get(key) for at, key in writes])
        self.check_devices(name, given, written)
        if gpu.device.type == "mps":
            self.check_mps(operation, name, args)
        if gpu.thread.graph and not operation.is_view and torch.Tag.inplace_view not in operation.tags:
            result = gpu.thread.graph.record(operation, args, kwargs, written)
        else:
            result = operation(*args, **kwargs)
        return result if written else gpu.receive(result)

    def check_devices(self, name, given, written):
        gpu = self.gpu
        if any(tensor.ndim and not on_gpu(tensor) for tensor in given):
            cpu_indices = name in INDEXING and on_gpu(given[0])
            if name in COPYING or name == "lift_fresh" or cpu_indices:
                gpu.wait("a transfer")
            else:
                gpu.fault(f"{name} mixes CPU and GPU tensors")
        if name not in COPYING and not all(map(on_gpu, written)):
            gpu.fault(f"{name} writes a GPU result into a CPU tensor")
        if name in WAITING or (name == "index" and any(index.dtype == torch.bool for index in given[1:])):
            gpu.wait(name)

    def check_mps(self, operation, name, args):
        if not runs_on_mps(operation.name().partition("::")[2]):
            self.gpu.fault(f"MPS has no kernel for {name}")
        if name == "_adaptive_avg_pool2d" and any(
            a % b and b % a for a, b in zip(args[0].shape[-2:], args[1])
        ):
            self.gpu.fault("MPS pools only whole blocks")
        if name == "native_batch_norm_backward" and not all(x.is_contiguous() for x in args[:2]):
            self.gpu.fault("batch norm's gradient is wrong on MPS unless contiguous (pytorch issue 175189)")


class PretendGpu(ExitStack):
    """While it is entered, the machine has one GPU of this `kind`, on every new thread too."""

    def __init__(self, kind, capability=TURING):
        super().__init__()
        self.device = torch.device("cuda:0" if kind == "cuda" else "mps")
        self.capability = capability
        self.attributes = {"device": self.device, "is_cpu": False, f"is_{kind}": True}
        self.thread = ThreadState()
        self.faults = []  # also those that the code under test caught
        self.operations = self.replays = 0

    def is_named(self, device):
        return isinstance(device, str | torch.device) and str(device).startswith(self.device.type)

    def fault(self, what):
        ours = [frame for frame in traceback.extract_stack() if "burstsr_cli" in frame.filename]
        self.faults.append(f"{what} at {ours[-1].filename}:{ours[-1].lineno}" if ours else what)
        raise DeviceFault(self.faults[-1])

    def wait(self, what):
        """The host waits for the device here."""
        if self.thread.graph:
            self.fault(f"{what} during a graph's capture")

    def receive(self, value):
        wide = (torch.float64, torch.complex128)
        if self.device.type == "mps" and any(t.ndim and t.dtype in wide for t in tensors_in(value)):
            self.fault("float64 on MPS")
        return put_on_gpu(value)

    @contextmanager
    def setting(self, **state):
        before = {name: getattr(self.thread, name) for name in state}
        vars(self.thread).update(state)
        try:
            yield
        finally:
            vars(self.thread).update(before)

    def compile(self, function, **_options):
        """Stands in for `torch.compile`, which compiles again whenever the inputs' layout is new."""
        known = set()

        def compiled(*args):
            layout = tuple((tensor.shape, tensor.stride()) for tensor in tensors_in(args))
            if layout not in known:
                self.wait("compiling")
                known.add(layout)
            return function(*args)

        return compiled

    def cuda_functions(self):
        """The part of `torch.cuda` that needs a driver."""
        card = SimpleNamespace(name="Pretend GPU", total_memory=MEMORY)

        def stream(*_):
            return SimpleNamespace(wait_stream=lambda _: None, synchronize=lambda: self.wait("synchronize"))

        return {
            "is_available": lambda: True,
            "device_count": lambda: 1,
            "get_device_capability": lambda *_: self.capability,
            "get_device_properties": lambda *_: card,
            "mem_get_info": lambda *_: (MEMORY, MEMORY),
            "set_device": lambda _: None,
            "synchronize": lambda *_: self.wait("synchronize"),
            "is_current_stream_capturing": lambda: bool(self.thread.graph),
            "Stream": stream,
            "current_stream": stream,
            "stream": nullcontext,
            "device": nullcontext,
            "CUDAGraph": lambda: Graph(self),
            "graph": Graph.capture,
        }

    def __enter__(self):
        run_thread = threading.Thread.run

        def run_observed(thread):
            with Calls(self), Operations(self):
                run_thread(thread)

        as_optimiser = self.setting(in_optimiser=True)  # as a decorator, it serves any number of calls
        stand_ins = {
            "threading.Thread.run": run_observed,
            "torch.Generator": Generator,
            "torch.compile": self.compile,
            "torch.optim.Adam.step": as_optimiser(torch.optim.Adam.step),
            "torch.nn.utils.clip_grad_norm_": as_optimiser(torch.nn.utils.clip_grad_norm_),
            "torch.backends.mps.is_available": lambda: self.device.type == "mps",
            "torch.cuda.is_available": lambda: False,
            "torch.cuda.device_count": lambda: 0,
        }
        if self.device.type == "cuda":
            stand_ins |= {f"torch.cuda.{name}": value for name, value in self.cuda_functions().items()}
        for name, stand_in in stand_ins.items():
            self.enter_context(mock.patch(name, stand_in))
        self.enter_context(Calls(self))
        self.enter_context(Operations(self))
        return self


class Generator(torch.Generator):
    """A CPU generator that remembers which device it was made for."""

    def __new__(cls, device="cpu"):
        generator = super().__new__(cls)
        generator.made_for = torch.device(device)
        return generator

    def __init__(self, device="cpu"):
        pass

    @property
    def device(self):
        return self.made_for
