"""Conversations for chat's tests, as keyword arguments of transformers' apply_chat_template."""


def said(role, content, **more):
    return {"role": role, "content": content, **more}


def call(name, arguments, number=1):
    function = {"name": name, "arguments": arguments}
    return {"id": f"call0000{number}", "type": "function", "function": function}


def tool(name, description, properties, **more):
    parameters = {"type": "object", "properties": properties, "required": list(properties)[:1]}
    function = {"name": name, "description": description, "parameters": parameters, **more}
    return {"type": "function", "function": function}


WEATHER = tool(
    "weather",
    'Today\'s weather, in "degrees" <°C & °F>.',
    {
        "city": {"type": "string", "description": "Such as Zürich."},
        "unit": {"type": "string", "description": "Scale.", "enum": ["C", "F"], "default": "C"},
    },
)
BOOKING = tool(
    "book",
    "Books rooms.\nAsk first.",
    {
        "nights": {"type": "integer", "description": "How many.", "minimum": 1},
        "limit": {"type": ["number", "null"], "description": "A night.", "default": 99.5},
        "names": {"type": "array", "description": "Guests.", "items": {"type": "string"}},
        "Room": {
            "type": "object",
            "description": "Wishes.",
            "nullable": True,
            "properties": {"view": {"type": "boolean"}, "beds": {"type": "array"}},
            "required": ["view"],
        },
    },
    **{"return": {"type": "string", "description": "A code."}},
)
STAY = {"nights": 2, "limit": 1e-05, "names": ["Ana", "O'Neil"], "Room": {"view": True, "x": None}}

SYSTEM = said("system", "Answer briefly.")
QUESTION = said("user", "  Is it warm in Zürich? 🌞\n")
TURNS = [said("user", "Hi"), said("assistant", " Hello!\n"), QUESTION]
ASKING = call("weather", {"city": "Zürich"})
RESULT = said("tool", '{"degrees": 21}', name="weather", tool_call_id="call00001")
BOOKED = said("tool", "A7", name="book", tool_call_id="call00002")


def with_tools(*messages):
    return {"messages": list(messages), "tools": [WEATHER, BOOKING]}


def in_parts(message):
    return said(message["role"], [{"type": "text", "text": message["content"]}])


CONVERSATIONS = [
    {"messages": [QUESTION]},
    {"messages": [SYSTEM, QUESTION]},
    {"messages": TURNS},
    {"messages": [SYSTEM, *TURNS, said("assistant", "Yes."), said("user", "")]},
    {"messages": [QUESTION, QUESTION]},
    {"messages": [in_parts(message) for message in (SYSTEM, *TURNS)]},
    {"messages": [QUESTION, said("assistant", "<think>\nHm.\n</think>\n\nYes."), *TURNS]},
    {"messages": [QUESTION, said("assistant", "Yes.", reasoning_content="Hm.", thinking="Hm.")]},
    with_tools(QUESTION),
    with_tools(SYSTEM, QUESTION, said("assistant", "", tool_calls=[ASKING]), RESULT),
    with_tools(QUESTION, said("assistant", None, tool_calls=[ASKING]), RESULT),
    with_tools(QUESTION, {"role": "assistant", "tool_calls": [call("book", STAY, 2)]}, BOOKED),
    with_tools(QUESTION, said("assistant", "", tool_calls=[call("weather", '{"a": 1}')]), RESULT),
    with_tools(
        QUESTION,
        said("assistant", "One moment.", tool_calls=[ASKING, call("book", STAY, 2)]),
        RESULT,
        BOOKED,
        said("assistant", "It is, and you have a room."),
        said("user", "Thanks."),
    ),
]
