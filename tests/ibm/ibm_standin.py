"""A stand-in for IBM's service, under the real Runtime client.

It replaces the client's HTTP layer, keeps its jobs in a folder so that they outlive a process, and
refuses what IBM documents that it refuses. It simulates the circuits without noise.

As a script it runs ``qrc`` over the stand-in, and dies just after IBM accepts the second job.
"""

import json
import os
import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import pytest_socket
import rustworkx as rx
from ibm_quantum_schemas.common.tensor import CompressedTensorModel
from ibm_quantum_schemas.executor import version_2_0 as schema
from qiskit import QuantumCircuit
from qiskit.primitives.containers.sampler_pub import SamplerPub
from qiskit.quantum_info import Kraus
from qiskit_aer import AerSimulator
from qiskit_ibm_runtime import qiskit_runtime_service
from qiskit_ibm_runtime.accounts import account, management
from qiskit_ibm_runtime.api.exceptions import RequestsApiError
from qiskit_ibm_runtime.fake_provider import FakeGuadalupeV2
from qiskit_ibm_runtime.fake_provider.executor.broadcast_sample import broadcast_sample
from qiskit_ibm_runtime.quantum_program.params_converters import QUANTUM_PROGRAM_PARAMS_CONVERTERS
from qiskit_ibm_runtime.utils.utils import is_valid_rzz_pub

NAME = "ibm_standin"
TOKEN = "stand-in-token-0123456789"
INSTANCE = "crn:v1:bluemix:public:quantum-computing:us-east:a/standin:free::"
PAID = "crn:v1:bluemix:public:quantum-computing:us-east:a/standin:paid::"
DEPHASING = Kraus([np.diag([1, 0]), np.diag([0, 1])]).to_instruction()
WEIGHTS = {"rz": 1, "delay": 1, "sx": 2, "x": 2, "cx": 5, "measure": 10, "reset": 17}
WEIGHTS |= {"cz": 5, "measure_2": 10, "reset_2": 17, "measure_reset": 17, "measure_reset_2": 17}
WEIGHTS |= {"rx": 2, "rzz": 5}  # IBM lists none


class Killed(BaseException):
    """Stands for the end of the process, so no ``except Exception`` catches it."""


class LiveGuadalupe(FakeGuadalupeV2):
    """A small snapshot with the instructions of live devices, which no snapshot has all of.

    Lengths are those of ibm_kingston in October 2026. As there, only ``measure_2`` lists an error,
    and here it is half as large again as ``measure``'s.
    """

    NANOSECONDS = {"measure_2": 1380, "reset_2": 1412}  # noqa: RUF012
    NANOSECONDS |= {"measure_reset": 2212, "measure_reset_2": 1412}

    def _load_json(self, filename):
        data = super()._load_json(filename)
        if filename == self.conf_filename:
            data["supported_instructions"].append("if_else")
        for name, length in self.NANOSECONDS.items():
            if filename == self.conf_filename:
                signature = {"name": name, "num_qubits": 1, "parameters": []}
                signature["num_clbits"] = int(name.startswith("measure"))
                data.setdefault("instruction_signatures", []).append(signature)
                data["supported_instructions"].append(name)
                continue
            for qubit, listed in enumerate(data["qubits"]):
                readout = next(entry for entry in listed if entry["name"] == "readout_error")
                values = [readout | {"name": "gate_length", "unit": "ns", "value": length}]
                if name == "measure_2":
                    values.append(readout | {"name": "gate_error", "value": 1.5 * readout["value"]})
                gate = {"gate": name, "name": f"{name}{qubit}", "qubits": [qubit]}
                data["gates"].append(gate | {"parameters": values})
        return data


class FractionalGuadalupe(LiveGuadalupe):
    """The same with RX and RZZ, which are as good and as long as its SX and CX."""

    def _load_json(self, filename):
        data = super()._load_json(filename)
        for name, like in {"rx": "sx", "rzz": "cx"}.items():
            if filename == self.conf_filename:
                (gate,) = (gate for gate in data["gates"] if gate["name"] == like)
                data["gates"].append(gate | {"name": name, "parameters": ["theta"]})
                data["basis_gates"].append(name)
                data["supported_instructions"].append(name)
            else:
                data["gates"] += [g | {"gate": name} for g in data["gates"] if g["gate"] == like]
        return json.loads(json.dumps(data))  # in which no two gates share an entry


class StandIn:
    """The service. ``before`` and ``after`` map the number of a request to what then happens."""

    def __init__(self, root, fake=None):
        self.root = Path(root)
        for name in ("jobs", "results"):
            (self.root / name).mkdir(parents=True, exist_ok=True)
        self.fake = fake or FakeGuadalupeV2()
        self.properties = self.fake._load_json(self.fake.props_filename)
        self.max_executions, self.max_instructions = 10_000_000, 26_800_000
        self.max_transfers = 2400
        self.usage = {"usage_limit_seconds": 600, "usage_consumed_seconds": 0}
        self.pricing, self.retired = "free", False
        self.instances = {INSTANCE: "mine"}
        self.controller_executions = np.inf  # past this, a job is taken and then fails
        self.controller_bits = np.inf  # so does one with a circuit of more classical bits
        self.sample = sample
        self.too_large_code = 6073
        self.bill = lambda job: None  # the seconds charged for a job, once they are known
        self.accepted_at, self.refused_as_too_soon = [], 0
        self.before, self.after, self.fates = {}, {}, {}
        self.requests = self.logins = self.unlisted = 0
        self._instance = INSTANCE

    def install(self, patch):
        self.clock = Clock(patch)
        patch.setattr(qiskit_runtime_service, "RuntimeClient", self._login)
        patch.setattr(account.Account, "list_instances", self._instances)
        patch.setattr(management, "_DEFAULT_ACCOUNT_CONFIG_JSON_FILE", str(self.root / "none.json"))
        patch.setenv("QISKIT_IBM_TOKEN", TOKEN)
        patch.setenv("QISKIT_IBM_INSTANCE", INSTANCE)
        return self

    @property
    def jobs(self):
        return [json.loads(path.read_text()) for path in sorted((self.root / "jobs").iterdir())]

    def copies(self):
        """How many jobs the service has accepted for each of a run's job numbers."""
        return Counter(int(job["tags"][1].rsplit("-", 1)[1]) for job in self.jobs)

    def update(self, job, **changes):
        job = job | changes
        (self.root / "jobs" / job["id"]).write_text(json.dumps(job))

    def finish(self):
        for job in self.jobs:
            if job["fate"] in ("queued", "running"):
                self.update(job, fate="done")

    def save_account(self, patch, instance):
        """Keep the token in Qiskit's file, and not in a variable."""
        patch.delenv("QISKIT_IBM_TOKEN")
        patch.delenv("QISKIT_IBM_INSTANCE")
        account = {"channel": "ibm_quantum_platform", "token": TOKEN, "instance": instance}
        account["url"] = "https://cloud.ibm.com"
        saved = {"default-ibm-quantum-platform": account}
        (self.root / "none.json").write_text(json.dumps(saved))

    def _login(self, parameters):
        self.logins += 1
        return _Client(self, parameters.instance or INSTANCE)

    def _instances(self):
        plans = {INSTANCE: ("open", self.pricing), PAID: ("pay-as-you-go", "paygo")}
        return [
            {
                "crn": crn,
                "name": name,
                "tags": [],
                "plan": plans[crn][0],
                "pricing_type": plans[crn][1],
            }
            for crn, name in self.instances.items()
        ]

    # What follows is the interface of the client's RuntimeClient.

    def list_backends(self, include_mocks=False):
        return [] if self.retired else [{"name": NAME}]

    def backend_configuration(self, backend_name, **_):
        if self.retired:
            raise RequestsApiError("Not found", 404)
        return self.fake._load_json(self.fake.conf_filename) | {"backend_name": NAME}

    def backend_properties(self, backend_name, **_):
        return json.loads(json.dumps(self.properties))

    def backend_status(self, backend_name):
        return self.fake.status().to_dict()

    def cloud_usage(self):
        return dict(self.usage)

    def create_session(self, backend, instance, max_time, mode):
        return {"id": mode}

    def close_session(self, session_id):
        pass

    def program_run(self, program_id, backend_name, params, job_tags, session_id, **options):
        now = time.monotonic()
        if len([at for at in self.accepted_at if at > now - 60]) >= 5:
            self.refused_as_too_soon += 1
            raise RequestsApiError("Too Many Requests", 429)
        self.accepted_at.append(now)
        number, self.requests = self.requests, self.requests + 1
        self.before.get(number, lambda: None)()
        converter = QUANTUM_PROGRAM_PARAMS_CONVERTERS["v2.0"]
        model = converter.model.model_validate_json(json.dumps(params))
        program, _ = converter.decoder(model)
        result, executions = self._execute(program, model, seed=len(self.jobs))
        bits = max(item.circuit.num_clbits for item in program.items)
        fits = executions <= self.controller_executions and bits <= self.controller_bits
        job = {
            "instance": self._instance,
            "id": f"job{len(self.jobs):03}",
            "backend": backend_name,
            "program": {"id": program_id},
            "tags": job_tags,
            "session_id": session_id,
            "max_execution_time": options["max_execution_time"],
            "executions": executions,
            "bits": bits,
            "rep_delay": model.options.rep_delay,
            "instructions": sorted({op.name for item in program.items for op in item.circuit}),
            "bytes": len(json.dumps(params)),
            "fate": self.fates.get(number, "done" if fits else "too large"),
            "result": result,
        }
        self.update(job)
        self.after.get(number, lambda: None)()
        return job

    def job_get(self, job_id, exclude_params=True):
        job = self._job(job_id)
        state = {
            "done": {"status": "Completed"},
            "empty": {"status": "Completed"},
            "queued": {"status": "Queued"},
            "running": {"status": "Running"},
            "failed": {"status": "Failed", "reason": "Control system fault", "reason_code": 9999},
            "too large": {
                "status": "Failed",
                "reason": "Out of memory",
                "reason_code": self.too_large_code,
            },
            "cancelled": {"status": "Cancelled"},
            "over limit": {"status": "Cancelled", "reason": "Over its limit", "reason_code": 1304},
            "timed out": {"status": "Cancelled", "reason": "Ran too long", "reason_code": 1305},
        }[job["fate"]]
        return job | {"state": state}

    def jobs_get(self, limit, skip, job_tags, **_):
        jobs = [job for job in self.jobs if set(job_tags) <= set(job["tags"])]
        jobs = [job for job in jobs if job.get("instance", INSTANCE) == self._instance]
        if self.unlisted:  # the list lags behind by one job, for so many looks
            self.unlisted, jobs = self.unlisted - 1, jobs[:-1]
        return {"jobs": jobs[::-1][skip : skip + limit], "count": len(jobs)}

    def job_results(self, job_id):
        job = self._job(job_id)
        return job["result"] if job["fate"] == "done" else ""

    def job_metadata(self, job_id):
        seconds = self.bill(self._job(job_id))
        status = "pending" if seconds is None else "complete"
        return {"usage": {"status": status, "qpu_charge_time_seconds": seconds or 0}}

    def job_cancel(self, job_id):
        self.update(self._job(job_id), fate="cancelled")

    def _job(self, job_id):
        path = self.root / "jobs" / job_id
        if not path.exists():
            raise RequestsApiError("Not found", 404)
        return json.loads(path.read_text())

    def _execute(self, program, model, seed):
        rng, load, executions, work = np.random.default_rng(seed), Counter(), 0, []
        transfers = 0
        for item in program.items:
            extras, values = {}, getattr(item, "circuit_arguments", None)
            if values is None:
                item.samplex.finalize()
                extras = broadcast_sample(item.samplex, item.samplex_arguments, item.shape, rng)
                values = extras.pop("parameter_values")
            rows = int(np.prod(item.shape))
            executions += rows * program.shots
            load.update(dict.fromkeys(range(item.circuit.num_qubits), 50 * rows))
            transfers += rows * count_transfers(item.circuit, self.fake.target)
            for (name, wire), count in Counter(unconditional(item.circuit)).items():
                qubits = tuple(item.circuit.find_bit(qubit).index for qubit in wire)
                if name != "barrier":
                    if not self.fake.target.instruction_supported(name, qubits):
                        raise RequestsApiError(f"{name} on {qubits} is not native", 400)
                    load.update(dict.fromkeys(qubits, WEIGHTS[name] * rows * count))
            if message := is_valid_rzz_pub(SamplerPub.coerce((item.circuit, values))):
                raise RequestsApiError(message, 400)
            if not np.isfinite(values).all():
                raise RequestsApiError("A parameter is not finite", 400)
            work.append((item.circuit, values, extras))
        if executions > self.max_executions or max(load.values()) > self.max_instructions:
            raise RequestsApiError("The job is too large", 400)
        if transfers > self.max_transfers:
            raise RequestsApiError("The job has too many broadcasts", 400)
        items = [
            schema.QuantumProgramResultItemModel(
                results={
                    name: CompressedTensorModel.from_numpy(bits)
                    for name, bits in (
                        self.sample(circuit, values, program.shots, rng) | extras
                    ).items()
                },
                metadata=schema.ItemMetadataModel(),
            )
            for circuit, values, extras in work
        ]
        result = schema.QuantumProgramResultModel(
            data=items,
            metadata=schema.MetadataModel(chunk_timing=[]),
            passthrough_data=model.quantum_program.passthrough_data,
            semantic_role=model.quantum_program.semantic_role,
        )
        return result.model_dump_json(), executions


class _Client:
    """The service as one instance sees it."""

    def __init__(self, service, instance):
        self._service, self._instance = service, instance

    def __getattr__(self, name):
        self._service._instance = self._instance
        return getattr(self._service, name)


class Clock:
    """Lets long sleeps pass at once. Only sleeps move the time, so no test feels a slow machine."""

    def __init__(self, patch):
        self.slept, self._now, sleep = 0.0, time.monotonic(), time.sleep

        def skip(seconds):
            self._now += seconds
            if seconds < 1:
                sleep(seconds)
            else:
                self.slept += seconds

        patch.setattr(time, "sleep", skip)
        patch.setattr(time, "monotonic", lambda: self._now)


def unconditional(circuit):
    """The name and qubits of each instruction, with those inside conditions."""
    for op in circuit:
        if op.name != "if_else":
            yield op.name, op.qubits
        for block in op.operation.blocks if op.name == "if_else" else ():
            outer = dict(zip(block.qubits, op.qubits, strict=True))
            yield from ((own.name, tuple(map(outer.get, own.qubits))) for own in block)


def count_transfers(circuit, target):
    """IBM's broadcasts: a tested bit is sent once, until it is measured again."""
    sent, count = set(), 0
    for op in circuit:
        if not op.is_control_flow():
            sent -= set(op.clbits)
            continue
        inside = [own for block in op.operation.blocks for own in block]
        if op.name != "if_else" or op.name not in target:
            raise RequestsApiError(f"{op.name} is not supported", 400)
        if any(
            own.is_control_flow() or own.name.startswith(("measure", "reset")) for own in inside
        ):
            raise RequestsApiError("A condition may hold only gates", 400)
        bit, _ = op.operation.condition
        count += bit not in sent
        sent.add(bit)
    return count


def register_of(circuit, clbit):
    return circuit.find_bit(clbit).registers[0][0]


def independent_parts(circuit):
    """Yield the pieces of a circuit that no gate joins, each with the qubit of each final clbit.

    A measurement within a step acts as its channel.
    """
    graph = rx.PyGraph()
    graph.add_nodes_from(circuit.qubits)
    gates = [op for op in circuit if op.name != "barrier"]
    index = {qubit: at for at, qubit in enumerate(circuit.qubits)}
    pairs = [tuple(index[qubit] for qubit in op.qubits) for op in gates if len(op.qubits) == 2]
    graph.add_edges_from_no_data(pairs)
    for register in (r for r in circuit.cregs if r.name.startswith("basis")):
        read = [index[op.qubits[0]] for op in gates if op.clbits and op.clbits[0] in register]
        graph.add_edges_from_no_data([(read[0], other) for other in read[1:]])
    for component in rx.connected_components(graph):
        part, measured = QuantumCircuit(circuit.num_qubits), {}
        for op in (op for op in gates if index[op.qubits[0]] in component):
            if op.name == "measure" and register_of(circuit, op.clbits[0]).name.startswith(
                "unread"
            ):
                part.append(DEPHASING, [index[op.qubits[0]]])
            elif op.name == "measure":
                measured[op.clbits[0]] = index[op.qubits[0]]
            else:
                part.append(op.operation, [index[qubit] for qubit in op.qubits])
        if measured:
            yield part, measured


def probabilities(part, qubits, parameters, rows, noise_model=None):
    """Each row's exact distribution of outcomes, gate by gate on Aer."""
    part = part.copy()
    part.save_probabilities(qubits)
    binds = {p: rows[:, at] for at, p in enumerate(parameters) if p in part.parameters}
    simulator = AerSimulator(method="density_matrix", noise_model=noise_model)
    result = simulator.run(part, parameter_binds=[binds], shots=1).result()
    found = [result.data(row)["probabilities"] for row in range(len(result.results))]
    return np.broadcast_to(np.maximum(found, 0), (len(rows), 2 ** len(qubits)))


def run_stream(circuit, shots, rng, noise_model=None):
    """Each register's bits (shot, bit) of a bound circuit, shot by shot with real measurements."""
    gates = [op for op in circuit if op.name != "barrier"]
    graph = rx.PyGraph()
    graph.add_nodes_from(circuit.qubits)
    wires = [[circuit.find_bit(qubit).index for qubit in op.qubits] for op in gates]
    graph.add_edges_from_no_data([tuple(wire) for wire in wires if len(wire) == 2])
    measured = {
        op.clbits: wire[0] for op, wire in zip(gates, wires, strict=True) if op.name != "if_else"
    }
    for op, wire in zip(gates, wires, strict=True):
        if op.name == "if_else":
            graph.add_edges_from_no_data([(measured.get(op.clbits, wire[0]), at) for at in wire])
    bits = np.zeros((shots, circuit.num_clbits), bool)
    for component in rx.connected_components(graph):
        part = circuit.copy_empty_like()
        for op, wire in zip(gates, wires, strict=True):
            if wire[0] in component and op.name.startswith(("measure", "reset")):
                if op.clbits:
                    part.measure(op.qubits, op.clbits)
                if "reset" in op.name:
                    part.reset(op.qubits)
            elif wire[0] in component:
                part.append(op)
        if "measure" in part.count_ops():
            simulator = AerSimulator(noise_model=noise_model, seed_simulator=rng.integers(2**31))
            memory = simulator.run(part, shots=shots, memory=True).result().get_memory()
            bits |= np.array([list(shot.replace(" ", "")[::-1]) for shot in memory]) == "1"
    return {r.name: bits[:, [circuit.find_bit(bit).index for bit in r]] for r in circuit.cregs}


def sample(circuit, values, shots, rng):
    if circuit.cregs[0].name.startswith("stream"):
        runs = [run_stream(circuit.assign_parameters(row), shots, rng) for row in values]
        return {name: np.array([run[name] for run in runs]) for name in runs[0]}
    rows, bits = values.reshape(int(np.prod(values.shape[:-1])), -1).astype(float), {}
    for part, measured in independent_parts(circuit):
        weights = probabilities(part, list(measured.values()), circuit.parameters, rows)
        outcomes = np.array([rng.choice(len(row), shots, p=row / row.sum()) for row in weights])
        bits |= {clbit: outcomes >> at & 1 == 1 for at, clbit in enumerate(measured)}
    return {
        register.name: np.stack(
            [bits.get(clbit, np.zeros((len(rows), shots), bool)) for clbit in register], axis=-1
        ).reshape(*values.shape[:-1], shots, -1)
        for register in circuit.cregs
    }


if __name__ == "__main__":
    from qrc_circuits.cli.app import main

    pytest_socket.disable_socket()
    StandIn(sys.argv.pop(1)).install(pytest.MonkeyPatch()).after[1] = lambda: os._exit(137)
    main()
