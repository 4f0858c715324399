"""Keep compiling quick in a process that compiles hundreds of models.

llvmlite finds each new module by a search through all the earlier ones, which comes to a third of the tests' time.
"""

from ctypes import c_void_p, cast

from llvmlite.binding import ExecutionEngine


def index_modules():
    add, find, by_address = ExecutionEngine.add_module, ExecutionEngine._find_module_ptr, {}

    def add_module(engine, module):
        add(engine, module)
        by_address[cast(module._ptr, c_void_p).value] = module

    def find_module(engine, pointer):
        module = by_address.get(cast(pointer, c_void_p).value)
        return module if module in engine._modules else find(engine, pointer)

    ExecutionEngine.add_module, ExecutionEngine._find_module_ptr = add_module, find_module
