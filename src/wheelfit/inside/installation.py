"""What the proof needs to know about an environment."""

from abc import ABC, abstractmethod
from typing import Collection, Dict, Iterable, List, Optional, Sequence, Tuple

TORCH = "torch"


class Installation(ABC):
    """The installed packages and the machine. wheelfit answers from its target, and the Dockerfile step from the image.

    Packages go by their normalised names.
    """

    has_torch: bool
    torch_has_cuda: bool
    torch_has_rocm: bool = False
    has_gpu: bool
    repository_packages: Collection[str] = ()
    """The installed packages that are the very repository which ``setup`` is proving."""

    @abstractmethod
    def is_installed(self, package: str) -> bool: ...

    @abstractmethod
    def files(self, package: str) -> Sequence[str]:
        """Return a package's files, named as in a wheel."""

    @abstractmethod
    def locate(self, package: str, file: str) -> str:
        """Return the absolute path of one of a package's files."""

    @abstractmethod
    def has_libraries(self, package: str) -> bool:
        """Return whether a package holds any compiled library."""

    @abstractmethod
    def gpu_code_section(self, path: str) -> Optional[Tuple[int, int]]:
        """Return the offset and size of a library's GPU code, or None if it has none that can be read."""

    @abstractmethod
    def owner_of_module(self, module: str) -> Optional[str]:
        """Return the package that holds a module, or that holds the nearest import package above it."""

    @abstractmethod
    def owners_of_files(self, paths: Iterable[str]) -> List[str]:
        """Return the packages that hold these files, in the same order and each once."""

    @abstractmethod
    def declares_torch(self, package: str) -> bool:
        """Return whether a package's metadata requires torch."""

    @abstractmethod
    def with_dependencies(self, package: str) -> List[str]:
        """Return a package and all the installed ones that it requires, directly or not."""

    @abstractmethod
    def extras(self, package: str) -> Dict[str, List[str]]:
        """Return the packages that each of a package's extras adds."""

    @abstractmethod
    def provider(self, module: str, importer: str) -> Optional[str]:
        """Return the package that holds a missing module, if the catalog or the importer's extras name one."""

    @abstractmethod
    def recognise(self, text: str, printed_only: bool = False) -> Optional[Tuple[str, str]]:
        """Return the cause that a text shows, and the line that shows it.

        With ``printed_only``, the text is mere output, so only the messages that always mean a failure count.
        """
