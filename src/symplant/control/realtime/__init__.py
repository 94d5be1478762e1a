"""The control laws that run at each sample. They keep to the same small part of Python as `symplant.realtime`."""
