"""The robot's dashboard server, which answers each line of text with another."""

from mjx_insert.ur import protocol
from mjx_insert.ur.simulator.program import SimulatedProgram
from mjx_insert.ur.simulator.tcp import Client, Handler

GREETING = b"Connected: Universal Robots Dashboard Server\n"


def dashboard_handler(program: SimulatedProgram, version: protocol.Version, model: str) -> Handler:
    """Return the dashboard port's handler. As on a real UR, "ur5e" is reported as "UR5"."""

    def answer(request: str) -> str:
        if request == "stop":
            program.stop("the dashboard")
        elif request == "unlock protective stop":
            program.safety_mode = protocol.NORMAL
        safety = "NORMAL" if program.safety_mode == protocol.NORMAL else "PROTECTIVE_STOP"
        return {
            "polyscopeversion": "URSoftware {}.{}.0.0".format(*version),
            "get serial number": "20005500000",
            "get robot model": model.removesuffix("e").upper() if model.startswith("ur") else "UR5",
            "is in remote control": "true",
            "robotmode": "Robotmode: RUNNING",
            "safetymode": f"Safetymode: {safety}",
            "safetystatus": f"Safetystatus: {safety}",
            "running": f"Program running: {str(program.playing).lower()}",
            "stop": "Stopped",
            "unlock protective stop": "Protective stop releasing",
        }.get(request, "could not understand")

    def handle(client: Client) -> None:
        for line in client.take_lines():
            client.send(f"{answer(line.lower())}\n".encode())

    return handle
