"""A gRPC service on loopback, for a process of its own. Its messages are protobuf's `Struct`."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
from google.protobuf.struct_pb2 import Struct

noted = []


def message(**fields):
    built = Struct()
    built.update(fields)
    return built


def each(requests, context):
    context.send_initial_metadata([("served-by", "ada")])
    context.set_trailing_metadata([("cost", "1"), ("cost", "2"), ("proof-bin", b"\xff")])
    for request in requests:
        if "fail" in request:
            context.abort(grpc.StatusCode.NOT_FOUND, "no such order")
        if "stall" in request:
            ended = threading.Event()
            context.add_callback(ended.set)
            ended.wait(30)
        noted.append(request)
        yield message() if "password" in request else request


def main(port):
    codecs = Struct.FromString, Struct.SerializeToString
    methods = {
        "unary_unary": lambda request, context: next(each([request], context)),
        "unary_stream": lambda request, context: (
            echo for one in each([request], context) for echo in [one] * 2
        ),
        "stream_unary": lambda requests, context: message(all=[dict(one) for one in each(requests, context)]),
        "stream_stream": each,
    }
    handlers = {
        kind: getattr(grpc, f"{kind}_rpc_method_handler")(work, *codecs) for kind, work in methods.items()
    }
    handlers["count"] = grpc.unary_unary_rpc_method_handler(lambda request, context: b"%d" % len(noted))
    server = grpc.server(ThreadPoolExecutor(8), [grpc.method_handlers_generic_handler("Shop", handlers)])
    server.add_insecure_port(f"127.0.0.1:{port}")
    server.start()
    server.wait_for_termination()


if __name__ == "__main__":
    main(sys.argv[1])
