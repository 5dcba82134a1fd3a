"""Package metadata. The top-level configs/ directory ships in the wheel as composite/configs/."""

from pathlib import Path
from runpy import run_path

from setuptools import find_packages, setup

PROJECT_DIRECTORY = Path(__file__).parent

# faiss-gpu exists for Linux on x86-64 only, and it installs the same files as faiss-cpu.
HAS_FAISS_GPU = "sys_platform == 'linux' and platform_machine == 'x86_64'"
LACKS_FAISS_GPU = "sys_platform != 'linux' or platform_machine != 'x86_64'"

HEIC = ["pillow-heif>=1.10"]  # optional, because its wheels are under the GPL
SERVE = ["fastapi>=0.171", "python-multipart>=0.0.38", "uvicorn>=0.59.1"]
EXPORT = ["onnx>=1.24", "onnxruntime>=1.32", "onnxscript>=0.7.2"]
HTTP_CLIENT = ["httpx>=0.29"]
TEST = [
    *HEIC,
    *SERVE,
    *HTTP_CLIENT,
    # onnxruntime has no build for Python 3.15, so the ONNX tests are skipped there.
    *(f"{requirement}; python_version < '3.15'" for requirement in EXPORT),
    "playwright>=1.66.1",
    "pypng>=0.20220715",
    "pytest>=9.2",
    "pytest-xdist>=3.9",
]

setup(
    name="composite-fscil",
    version=run_path(str(PROJECT_DIRECTORY / "composite" / "version.py"))["__version__"],
    description="An image classifier that learns new classes from five photos each (ERDIL)",
    long_description=(PROJECT_DIRECTORY / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    python_requires=">=3.14",
    packages=[*find_packages(include=["composite", "composite.*"]), "composite.configs"],
    package_dir={"composite.configs": "configs"},
    package_data={
        "composite": ["py.typed", "reports/*.html", "server/page/*"],
        "composite.configs": ["*.toml"],
    },
    install_requires=[
        "click>=8.5.1",
        f"faiss-gpu>=1.15.1; {HAS_FAISS_GPU}",
        f"faiss-cpu>=1.16.1; {LACKS_FAISS_GPU}",
        "filelock>=4.7",
        "jinja2>=3.1.6",
        "matplotlib>=3.11.2",
        "numpy>=2.6",
        "pillow>=13.1",
        "platformdirs>=4.16",
        "psutil>=7.2.2",
        "pydantic>=2.14.4",
        "safetensors>=0.8",
        "scikit-learn>=1.10",
        "scipy>=1.18",
        "threadpoolctl>=3.8",
        "timm>=1.1",
        "torch>=2.16",
        "torchvision>=0.29.2",
        "tqdm>=4.70.2",
    ],
    extras_require={
        "heic": HEIC,
        "serve": SERVE,
        "export": EXPORT,
        "benchmarks": [*SERVE, *EXPORT, *HTTP_CLIENT],
        "test": TEST,
        "dev": [
            *TEST,
            "build>=1.6.1",
            "import-linter>=2.18",
            "mypy>=2.5",
            "ruff>=0.17.8",
            "types-psutil",
            "types-tqdm",
        ],
    },
    entry_points={"console_scripts": ["composite = composite.cli.main:main"]},
)
