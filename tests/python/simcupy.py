"""An array library with CuPy's interface. Its arrays are in the CUDA simulator's device memory."""

import ctypes
from ctypes import POINTER, c_int, c_int64, c_size_t, c_uint8, c_uint16, c_uint64, c_void_p

import numpy as np

simulator = None

CODES = {"i": 0, "u": 1, "f": 2, "c": 5, "b": 6}  # DLPack's code for each NumPy dtype kind.


class DLManagedTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device", c_int * 2),
        ("ndim", c_int),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
        ("manager", c_void_p),
        ("deleter", c_void_p),
    )


def load(module):
    global simulator
    simulator = ctypes.CDLL(str(module))
    simulator.SimulatorAllocate.argtypes = (c_int, c_size_t)
    simulator.SimulatorAllocate.restype = c_void_p
    simulator.SimulatorCopy.argtypes = (c_int, c_void_p, c_void_p, c_size_t)
    simulator.SimulatorCopy.restype = ctypes.c_bool
    simulator.SimulatorFree.argtypes = (c_int, c_void_p)
    simulator.SimulatorBytesOverTheBus.restype = c_size_t


class Array:
    """The data starts one element after the start of its allocation, as in a slice."""

    fetched = 0  # How many bytes asnumpy has copied to the host.
    is_transposed = False

    def __init__(self, shape, dtype, gpu):
        self.shape, self.dtype, self.gpu = shape, np.dtype(dtype), gpu
        self.nbytes = int(np.prod(shape)) * self.dtype.itemsize
        self.block = simulator.SimulatorAllocate(gpu, self.nbytes + self.dtype.itemsize)
        self.start = self.block + self.dtype.itemsize
        self.exported = DLManagedTensor(self.block, (2, gpu), len(shape), CODES[self.dtype.kind])
        self.exported.bits, self.exported.lanes = 8 * self.dtype.itemsize, 1
        self.exported.shape = (c_int64 * len(shape))(*shape)
        self.exported.byte_offset = self.dtype.itemsize

    def __del__(self):
        simulator.SimulatorFree(self.gpu, self.block)

    def __dlpack_device__(self):
        return 2, self.gpu

    def __dlpack__(self, *, stream):
        assert stream == -1, "the consumer asked for its stream to wait"
        new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, ctypes.c_char_p, c_void_p)
        # Keep the array alive: without a deleter, we cannot tell when the consumer is done.
        exported.append(self)
        return new_capsule(("PyCapsule_New", ctypes.pythonapi))(
            ctypes.addressof(self.exported), b"dltensor", None
        )


exported = []


def copy(*arguments):
    if not simulator.SimulatorCopy(*arguments):
        raise RuntimeError("an illegal memory access")


def transposed(values):
    """Returns an array with these values, in Fortran order."""
    array = asarray(values.T)
    array.shape, array.is_transposed = values.shape, True
    array.exported.shape = (c_int64 * values.ndim)(*values.shape)
    array.exported.strides = (c_int64 * values.ndim)(*np.cumprod([1, *values.shape[:-1]]))
    return array


def asarray(values, order="C", gpu=0):
    if isinstance(values, Array):
        return asarray(asnumpy(values), gpu=values.gpu) if values.is_transposed else values
    values = np.asarray(values, order=order)
    array = Array(values.shape, values.dtype, gpu)
    copy(gpu, array.start, values.ctypes.data, array.nbytes)
    return array


def empty_like(array, order="K"):
    assert order == "C" or not array.is_transposed
    return Array(array.shape, array.dtype, array.gpu)


def asnumpy(array):
    values = np.empty(array.shape, array.dtype, order="F" if array.is_transposed else "C")
    copy(array.gpu, values.ctypes.data, array.start, array.nbytes)
    Array.fetched += array.nbytes
    return values
