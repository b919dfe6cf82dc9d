"""A small MCP server with one tool. Run as a script, it speaks over standard input and output."""

import json
import sys


def respond(request, greeting):
    if "id" not in request:
        return None
    results = {
        "initialize": {
            "protocolVersion": request.get("params", {}).get("protocolVersion"),
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "greeter", "version": "1"},
        },
        "tools/list": {"tools": [{"name": "greet", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": [{"type": "text", "text": greeting}]},
    }
    answer = {"jsonrpc": "2.0", "id": request["id"]}
    if request["method"] in results:
        return {**answer, "result": results[request["method"]]}
    return {**answer, "error": {"code": -32601, "message": "no such method"}}


if __name__ == "__main__":
    for line in sys.stdin:
        if response := respond(json.loads(line), f"greetings from {sys.argv[1]}"):
            print(json.dumps(response), flush=True)
