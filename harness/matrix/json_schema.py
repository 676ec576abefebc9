"""The matrix as a JSON Schema. To an editor 12.8 is a number, and one value must pass for a list."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from harness.matrix.document import FOR_ANCHORS
from harness.matrix.schema import Matrix

MEANINGS = {
    "python": "Python versions, such as 3.11.",
    "torch": "torch releases, such as 2.8.0; or none.",
    "cuda": "CUDA versions, such as 12.8, for NVIDIA's devices.",
    "cudnn": "cuDNN versions, such as 9.10; or bundled, the one that torch asks for.",
    "rocm": "ROCm versions, such as 7.2, for AMD's devices.",
    "musa": "MUSA versions, such as 4.2.0, for Moore Threads' devices.",
    "devices": "cpu, auto (every GPU on the host), or cards by name.",
    "device": "cpu, auto, or a card's name.",
    "count": "How many cards a cell takes.",
    "driver": "The cell is untested on any other.",
    "price": "Of one card, in any one currency.",
    "modes": "Named run-time settings, each a further cell on the same image.",
    "mode": "A name from `modes`.",
    "exclude": "Drops the cells that match all the keys of an entry.",
    "include": "Adds cells.",
    "overrides": "Settings and labels for the cells that `match` picks.",
    "match": "Written like an entry of `exclude`.",
    "base": "The base image: any glibc image with Python.",
    "index": "Where torch comes from: an address, or a folder of wheels.",
    "packages": "Further requirements, which must have wheels.",
    "setup": "Shell lines, run as root in the image's build.",
    "env": "Variables for the checks.",
    "public_env": "Names of variables whose values may be published.",
    "checks": "Your own pytest files.",
    "dtype": "fp32, tf32, fp16 or bf16.",
    "compile": "Run the training step through torch.compile.",
    "timeout": "For a cell's checks: seconds, or 90s, 20m, 2h.",
    "name": "A card's or a host's name; for a cell, what is appended to its id.",
    "note": "Shown in the report.",
    "expect": "fail keeps a failing cell out of the exit code.",
    "workaround": "A note, with the settings that make the cell pass.",
    "cards": "Devices that the catalog lacks.",
    "vendor": "nvidia, amd or musa.",
    "architecture": "Such as 8.9, sm_89, gfx1100 or mp_22.",
    "memory": "For the reader only.",
    "hosts": "The Docker engines for `run --hosts`.",
    "address": "A Docker context, ssh://user@host or tcp://host:2376.",
    "certs": "The folder with ca.pem, cert.pem and key.pem.",
    "slurm": "What `run --slurm` asks for.",
    "partition": "As sinfo names it.",
    "time": "A job's limit, such as 30m.",
    "gpu": "The type in --gres=gpu:TYPE.",
    "options": "Further options of sbatch, such as --mem=16G.",
}
SCALAR = {"type": ["string", "number", "boolean"]}
NAMES = {"anyOf": [SCALAR, {"type": "array", "items": SCALAR}]}  # a list names unlike cards
SHORT_FORMS: dict[str, JsonSchemaValue] = {"DeviceEntry": NAMES, "HostEntry": SCALAR, "Mode": {"type": "null"}}


class AsWritten(GenerateJsonSchema):
    def str_schema(self, schema: core_schema.StringSchema) -> JsonSchemaValue:
        return dict(SCALAR)

    def list_schema(self, schema: core_schema.ListSchema) -> JsonSchemaValue:
        several = super().list_schema(schema)
        return {"anyOf": [several["items"], several]}

    def nullable_schema(self, schema: core_schema.NullableSchema) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def json_schema() -> dict[str, Any]:
    schema = Matrix.model_json_schema(schema_generator=AsWritten)
    sections = schema["$defs"]
    sections["DeviceEntry"]["properties"]["name"] = dict(NAMES)
    sections["Match"]["properties"]["device"] = {"anyOf": [SCALAR, {"type": "array", "items": NAMES}]}
    for section in (schema, *sections.values()):
        section.pop("description", None)
        keys = section["properties"]
        keys |= {key: SCALAR for key in ("timeout", "time", "vendor") if key in keys}  # these have several spellings
        keys |= {key: {"description": MEANINGS[key], **value} for key, value in keys.items()}
    sections |= {name: {"anyOf": [sections[name], short]} for name, short in SHORT_FORMS.items()}
    return {
        "$schema": AsWritten.schema_dialect,
        **schema,
        "patternProperties": {f"^{FOR_ANCHORS}": {}},
        "title": "gpumatrix matrix",
    }
