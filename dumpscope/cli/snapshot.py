import argparse

SUMMARY = "Save the memory figures of a live process or process tree."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pass


def run(arguments: argparse.Namespace) -> int:
    raise NotImplementedError
