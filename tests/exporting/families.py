from tests.fake.programs import Program

SIZES = {"B": 2, "S": 17, "T": 5, "H": 96, "W": 128}


def example(name):
    """A model, and its inputs by name."""
    program = Program(name)
    sizes = SIZES | ({"S": 211} if name == "wav2vec2" else {})
    return program.model, dict(zip(program.family.inputs, program.inputs(sizes), strict=True))
