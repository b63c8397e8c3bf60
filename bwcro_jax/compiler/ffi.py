"""Launches a kernel from inside an XLA program, on XLA's own buffers, through `jax.ffi`.

Of JAX's ways to call out, that one is stable, and alone needs no Python while it runs:
`pure_callback` copies through the host, `buffer_callback` is to be replaced, and DLPack does not
work under `jit`. The two handlers follow the structs of XLA's `c_api.h`. Each has one attribute,
an array of integers that describes the launch, and its last result is the kernel's scratch memory.
"""

import ctypes
import functools
import re
from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from bwcro_jax.compiler import cpu, cuda
from bwcro_jax.compiler.codegen.kernel import LLVM_LOCK

_PARTS_PER_THREAD = 32  # so that the threads end together, though one starts late or is slower
_BLOCK_THREADS = 128  # few enough for a thread to have all 255 registers
_MAX_GPU_SCRATCH_BYTES = 2**30  # past this, each thread runs several lanes in turn

_COMMON = """
%List = type { i64, ptr, i64, ptr, ptr }  ; _, _, size, _, items
%Frame = type { i64, ptr, ptr, ptr, i32, %List, %List, { i64, ptr, i64, ptr, ptr, ptr }, ptr }
%Api = type { i64, ptr, { i64, ptr, i32, i32 }, ptr, [18 x ptr] }
%Call = type { i64, ptr, ptr, ptr, ptr }  ; the size, no extension, and up to three arguments

; A handler is first called with an extension of type 1, which asks for its version.
define ptr @run(ptr %frame) {
  %extension = call ptr @word(ptr %frame, i64 1)
  %absent = icmp eq ptr %extension, null
  br i1 %absent, label %execute, label %extended
extended:
  %type_at = getelementptr i64, ptr %extension, i64 1
  %type = load i32, ptr %type_at
  %asks = icmp eq i32 %type, 1
  br i1 %asks, label %answer, label %execute
answer:
  %metadata = call ptr @word(ptr %extension, i64 3)
  %version = getelementptr i64, ptr %metadata, i64 1
  store { { i64, ptr, i32, i32 }, i32 } { { i64, ptr, i32, i32 }
    { i64 24, ptr null, i32 0, i32 MINOR_VERSION }, i32 0 }, ptr %version
  ret ptr null
execute:
  %attributes_at = getelementptr %Frame, ptr %frame, i32 0, i32 7, i32 5
  %attributes = load ptr, ptr %attributes_at
  %array = load ptr, ptr %attributes
  %description = call ptr @word(ptr %array, i64 2)
  %error = call ptr @launch(ptr %frame, ptr %description)
  ret ptr %error
}

define internal ptr @word(ptr %struct, i64 %index) {
  %at = getelementptr ptr, ptr %struct, i64 %index
  %word = load ptr, ptr %at
  ret ptr %word
}

; Where the data pointer of a buffer is kept. The results are numbered after the arguments.
define internal ptr @data_at(ptr %frame, i64 %index) {
  %arguments = getelementptr %Frame, ptr %frame, i32 0, i32 5
  %results = getelementptr %Frame, ptr %frame, i32 0, i32 6
  %size_at = getelementptr %List, ptr %arguments, i32 0, i32 2
  %size = load i64, ptr %size_at
  %is_argument = icmp slt i64 %index, %size
  %later = sub i64 %index, %size
  %list = select i1 %is_argument, ptr %arguments, ptr %results
  %position = select i1 %is_argument, i64 %index, i64 %later
  %items = call ptr @word(ptr %list, i64 4)
  %buffer = call ptr @word(ptr %items, i64 %position)
  %at = getelementptr ptr, ptr %buffer, i64 3
  ret ptr %at
}

; Calls one of the API's functions, by its place among them. Any output is left in the arguments.
define internal ptr @xla(ptr %api, i64 %which, ptr %call, ptr %first, ptr %second, ptr %third) {
  %one = insertvalue %Call { i64 40, ptr null, ptr null, ptr null, ptr null }, ptr %first, 2
  %two = insertvalue %Call %one, ptr %second, 3
  %three = insertvalue %Call %two, ptr %third, 4
  store %Call %three, ptr %call
  %at = getelementptr %Api, ptr %api, i32 0, i32 4, i64 %which
  %function = load ptr, ptr %at
  %error = call ptr %function(ptr %call)
  ret ptr %error
}
"""

# No thread waits for another, so this cannot deadlock: the last to finish completes a future.
_CPU = """
; the kernel, arrays, threads, lanes in a part, the scratch bytes of a thread, and those of the job
%Launch = type { ptr, i64, i64, i64, i64, i64 }
; the launch, the API, the future, the next lane, threads begun and ended, and the arrays
%Job = type { %Launch, ptr, ptr, i64, i64, i64, [0 x ptr] }

define internal ptr @launch(ptr %frame, ptr %description) {
entry:
  %call = alloca %Call
  %launch = load %Launch, ptr %description
  %arrays = extractvalue %Launch %launch, 1
  %threads = extractvalue %Launch %launch, 2
  %api = call ptr @word(ptr %frame, i64 2)
  %context = call ptr @word(ptr %frame, i64 3)
  call ptr @xla(ptr %api, i64 13, ptr %call, ptr null, ptr null, ptr null)  ; Future_Create
  %future = call ptr @word(ptr %call, i64 2)
  ; The job outlives this call, so it is kept at the start of the scratch memory.
  %scratch_at = call ptr @data_at(ptr %frame, i64 %arrays)
  %scratch = load ptr, ptr %scratch_at
  %beyond = getelementptr i8, ptr %scratch, i64 63
  %job = call ptr @llvm.ptrmask.p0.i64(ptr %beyond, i64 -64)
  %one = insertvalue %Job zeroinitializer, %Launch %launch, 0
  %two = insertvalue %Job %one, ptr %api, 1
  %three = insertvalue %Job %two, ptr %future, 2
  store %Job %three, ptr %job
  br label %list
list:
  %index = phi i64 [0, %entry], [%next, %list]
  %data_at = call ptr @data_at(ptr %frame, i64 %index)
  %data = load ptr, ptr %data_at
  %slot = getelementptr %Job, ptr %job, i32 0, i32 6, i64 %index
  store ptr %data, ptr %slot
  %next = add i64 %index, 1
  %more = icmp slt i64 %next, %arrays
  br i1 %more, label %list, label %recruit
recruit:
  %recruited = phi i64 [1, %list], [%another, %schedule]
  %enough = icmp eq i64 %recruited, %threads
  br i1 %enough, label %join, label %schedule
schedule:  ; ThreadPool_Schedule fails only if there is no pool, so before any work has begun.
  %error = call ptr @xla(ptr %api, i64 11, ptr %call, ptr %context, ptr @work, ptr %job)
  %another = add i64 %recruited, 1
  %fine = icmp eq ptr %error, null
  br i1 %fine, label %recruit, label %failed
failed:
  ret ptr %error
join:
  call void @work(ptr %job)
  %future_at = getelementptr %Frame, ptr %frame, i32 0, i32 8
  store ptr %future, ptr %future_at
  ret ptr null
}

define internal void @work(ptr %job) {
  %call = alloca %Call
  %launch = load %Launch, ptr %job
  %kernel = extractvalue %Launch %launch, 0
  %threads = extractvalue %Launch %launch, 2
  %part = extractvalue %Launch %launch, 3
  %thread_bytes = extractvalue %Launch %launch, 4
  %job_bytes = extractvalue %Launch %launch, 5
  %next_lane = getelementptr %Job, ptr %job, i32 0, i32 3
  %begun = getelementptr %Job, ptr %job, i32 0, i32 4
  %ended = getelementptr %Job, ptr %job, i32 0, i32 5
  %arrays = getelementptr %Job, ptr %job, i32 0, i32 6
  %count_at = load ptr, ptr %arrays
  %count32 = load i32, ptr %count_at
  %count = sext i32 %count32 to i64
  %thread = atomicrmw add ptr %begun, i64 1 monotonic
  %others = mul i64 %thread, %thread_bytes
  %offset = add i64 %job_bytes, %others
  %scratch = getelementptr i8, ptr %job, i64 %offset
  br label %claim
claim:
  %first = atomicrmw add ptr %next_lane, i64 %part monotonic
  %any = icmp slt i64 %first, %count
  br i1 %any, label %compute, label %leave
compute:
  %end = add i64 %first, %part
  %stop = call i64 @llvm.smin.i64(i64 %end, i64 %count)
  call void %kernel(ptr %arrays, ptr %scratch, i64 %first, i64 %stop)
  br label %claim
leave:
  %before = atomicrmw add ptr %ended, i64 1 acq_rel
  %after = add i64 %before, 1
  %last = icmp eq i64 %after, %threads
  br i1 %last, label %complete, label %done
complete:
  %api = call ptr @word(ptr %job, i64 6)
  %future = call ptr @word(ptr %job, i64 7)
  call ptr @xla(ptr %api, i64 14, ptr %call, ptr %future, ptr null, ptr null)  ; SetAvailable
  br label %done
done:
  ret void
}

declare ptr @llvm.ptrmask.p0.i64(ptr, i64)
declare i64 @llvm.smin.i64(i64, i64)
"""
_JOB_WORDS = 11

_GPU = """
; the kernel, arrays, blocks, threads in a block, cuLaunchKernel, and cuGetErrorName
%Launch = type { ptr, i64, i64, i64, ptr, ptr }

define internal ptr @launch(ptr %frame, ptr %description) {
entry:
  %call = alloca %Call
  %message_at = alloca ptr
  %launch = load %Launch, ptr %description
  %arrays = extractvalue %Launch %launch, 1
  %with_scratch = add i64 %arrays, 1
  %parameters = alloca ptr, i64 %with_scratch
  br label %list
list:
  %index = phi i64 [0, %entry], [%next, %list]
  %data_at = call ptr @data_at(ptr %frame, i64 %index)
  %slot = getelementptr ptr, ptr %parameters, i64 %index
  store ptr %data_at, ptr %slot
  %next = add i64 %index, 1
  %more = icmp slt i64 %next, %with_scratch
  br i1 %more, label %list, label %listed
listed:
  %api = call ptr @word(ptr %frame, i64 2)
  %context = call ptr @word(ptr %frame, i64 3)
  %error = call ptr @xla(ptr %api, i64 4, ptr %call, ptr %context, ptr null, ptr null)  ; Stream_Get
  %has_stream = icmp eq ptr %error, null
  br i1 %has_stream, label %enqueue, label %done
enqueue:
  %stream = call ptr @word(ptr %call, i64 3)
  %kernel = extractvalue %Launch %launch, 0
  %blocks64 = extractvalue %Launch %launch, 2
  %threads64 = extractvalue %Launch %launch, 3
  %cuLaunchKernel = extractvalue %Launch %launch, 4
  %blocks = trunc i64 %blocks64 to i32
  %threads = trunc i64 %threads64 to i32
  %status = call i32 %cuLaunchKernel(ptr %kernel, i32 %blocks, i32 1, i32 1,
    i32 %threads, i32 1, i32 1, i32 0, ptr %stream, ptr %parameters, ptr null)
  %launched = icmp eq i32 %status, 0
  br i1 %launched, label %done, label %failed
done:
  ret ptr %error
failed:
  %cuGetErrorName = extractvalue %Launch %launch, 5
  call i32 %cuGetErrorName(i32 %status, ptr %message_at)
  %message = load ptr, ptr %message_at
  %internal = inttoptr i64 13 to ptr
  %named = call ptr @xla(ptr %api, i64 0, ptr %call, ptr %message, ptr %internal, ptr null)
  ret ptr %named  ; from Error_Create
}
"""


@functools.cache
def _register(platform: str) -> str:
    """The name of the platform's handler. It claims the minor version of the installed header,
    since those only add to the interface, and the major version that it was written for."""
    header = Path(jax.ffi.include_dir(), "xla/ffi/api/c_api.h").read_text("utf-8")
    (minor,) = re.findall(r"#define XLA_FFI_API_MINOR (\d+)", header)
    text = _COMMON.replace("MINOR_VERSION", minor) + (_CPU if platform == "cpu" else _GPU)
    handler = jax.ffi.pycapsule(ctypes.c_void_p(cpu.load(text)))
    jax.ffi.register_ffi_target(name := f"bwcro_{platform}", handler, platform)
    return name


def _cpu_launch(kernel: cpu.CpuKernel, tiles: int, threads: int) -> tuple[list[int], int]:
    threads, job_bytes = min(threads, tiles), 64 * -(-(_JOB_WORDS + kernel.program.num_arrays) // 8)
    part = kernel.width * (tiles if threads == 1 else -(-tiles // (threads * _PARTS_PER_THREAD)))
    scratch_bytes = 64 + job_bytes + threads * kernel.scratch_bytes
    return [threads, part, kernel.scratch_bytes, job_bytes], scratch_bytes


def _gpu_launch(kernel: cuda.CudaKernel, tiles: int) -> tuple[list[int], int]:
    block_bytes = max(_BLOCK_THREADS * kernel.scratch_bytes, 1)
    blocks = min(
        -(-tiles * kernel.width // _BLOCK_THREADS), max(_MAX_GPU_SCRATCH_BYTES // block_bytes, 1)
    )
    functions = map(cuda.function_address, ("cuLaunchKernel", "cuGetErrorName"))
    return [blocks, _BLOCK_THREADS, *functions], blocks * block_bytes


def launch(
    kernel: cpu.CpuKernel | cuda.CudaKernel,
    arguments: Sequence[ArrayLike],
    tiles: int,
    threads: int,
) -> list[Array]:
    """The kernel's results, for arguments as its `Signature` lists them. A CPU uses `threads`."""
    program, signature = kernel.program, kernel.program.signature
    if isinstance(kernel, cpu.CpuKernel):
        platform, (numbers, scratch) = "cpu", _cpu_launch(kernel, tiles, threads)
    else:
        platform, (numbers, scratch) = "CUDA", _gpu_launch(kernel, tiles)
    program.validate(arguments, tiles, kernel.width)
    with LLVM_LOCK:  # so that two threads do not both register it
        name = _register(platform)
    types = [*program.result_types(tiles, kernel.width), ((scratch,), np.dtype(np.uint8))]
    aliases = {signature.leading + place: result for result, place in enumerate(signature.donated)}
    call = jax.ffi.ffi_call(
        name, [jax.ShapeDtypeStruct(*each) for each in types], input_output_aliases=aliases
    )
    description = np.array([kernel.address, program.num_arrays, *numbers], np.uint64)
    return list(call(*arguments, *program.constant_arrays(), launch=description))[:-1]
