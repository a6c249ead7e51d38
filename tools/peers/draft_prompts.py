"""The requests that tools/bench-drafts times."""

from dataclasses import dataclass


@dataclass
class Case:
    prompts: list[str]  # one for each client
    max_tokens: int


NOTICE = """\
The harbour office will be closed from Monday until the end of the month, while the roof is \
repaired. During that time, boats that need a berth should call the lighthouse on channel twelve, \
and wait outside the breakwater until they get an answer. Fuel will be sold on the north pier from \
seven in the morning until noon. Fresh water is free, but the hoses must be rolled up after use. \
Crews who stay for more than three nights can leave their fees in the green box beside the gate. \
The showers are open as usual, and the key hangs in the bakery across the street. We are sorry for \
the trouble, and we thank all our visitors for their patience."""

FUNCTION = '''\
def summarize(orders, tax_rate):
    """Return the number of paid orders, their value, and the largest one."""
    count = 0
    total = 0.0
    largest = None
    for order in orders:
        if order["status"] != "paid":
            continue
        price = order["quantity"] * order["unit_price"]
        if order.get("discount"):
            price -= price * order["discount"]
        count += 1
        total += price * (1 + tax_rate)
        if largest is None or price > largest["price"]:
            largest = {"id": order["id"], "price": price}
    return {"count": count, "total": round(total, 2), "largest": largest}'''

MISSPELLED = (
    NOTICE.replace("repaired", "repared")
    .replace("answer", "anser")
    .replace("morning", "mourning")
    .replace("usual", "usuall")
    .replace("visitors", "visiters")
)

TOPICS = (
    *("tides", "yeast", "chess", "glaciers", "bees", "violins", "volcanoes", "libraries"),
    *("bridges", "comets", "tea", "deserts", "clocks", "owls", "rivers", "maps"),
)

CASES = {
    "copy": Case([f"Repeat this text exactly, word for word:\n\n{NOTICE}"], 192),
    "edit-code": Case(
        [f"```python\n{FUNCTION}\n```\n\nRewrite this function with `order` renamed to `item`."],
        192,
    ),
    "edit-text": Case([f"Correct the spelling mistakes in this text:\n\n{MISSPELLED}"], 192),
    "free": Case(["Write a short story about a fox who finds a lantern in the snow."], 160),
    "clients": Case([f"Write an essay about {topic}." for topic in TOPICS], 48),
}
