"""Providers with queues, written from their documentation. They count what they charge for."""

import json
import math
import random
import threading
import time
from collections import Counter
from urllib.parse import unquote_plus, urlsplit

import httpx
import trio

from .servers import answering
from .wires import dataforseo, dataforseo_task, organic, parameters


def link(keyword):
    return f"https://site.example/{keyword.replace(' ', '-')}"


class DataForSeoQueue:
    """`takes_s` is the mean time of a task. `outcome` gives a task's code from its keyword."""

    def __init__(self, takes_s=300, outcome=lambda keyword: 20000, now=trio.current_time):
        self.takes_s, self.outcome, self.now = takes_s, outcome, now
        self.paid = Counter()
        self.tasks = {}
        self.uncollected = {}
        self.calls = []
        self._random = random.Random(1)

    def times(self, call):
        return [at for at, name in self.calls if name == call]

    def add(self, keyword, tag=None, takes_s=None):
        takes_s = self.takes_s * self._random.uniform(0.2, 1.8) if takes_s is None else takes_s
        task_id = f"id-{len(self.tasks)}"
        task = {
            "keyword": keyword,
            "tag": tag,
            "ready_at": self.now() + takes_s,
            "code": self.outcome(keyword),
        }
        self.tasks[task_id] = self.uncollected[task_id] = task
        return task_id

    def name(self, url):
        return urlsplit(url).path.removeprefix("/v3/serp/google/organic/").split("/")[0]

    def answer(self, url, body):
        self.calls.append((self.now(), name := self.name(url)))
        return 200, getattr(self, name)(json.loads(body) if body else url.rpartition("/")[2])

    def task_post(self, posted):
        assert len(posted) <= 100
        tasks = []
        for data in posted:
            self.paid[keyword := unquote_plus(data["keyword"])] += 1
            tasks.append(dataforseo_task(20100, id=self.add(keyword, data["tag"]), cost=0.0006, data=data))
        return dataforseo(*reversed(tasks))

    def tasks_ready(self, _):
        now = self.now()
        ready = [(task["ready_at"], id) for id, task in self.uncollected.items() if task["ready_at"] <= now]
        result = [{"id": id, "tag": self.tasks[id]["tag"]} for _, id in sorted(ready)[:1000]]
        return dataforseo(dataforseo_task(result=result or None))

    def task_get(self, task_id):
        task = self.tasks[task_id]
        if task["ready_at"] > self.now():
            return dataforseo(dataforseo_task(40602))
        self.uncollected.pop(task_id, None)
        items = organic([{"url": link(task["keyword"]), "rank_group": 1}]) if task["code"] == 20000 else None
        return dataforseo(dataforseo_task(task["code"], items, cost=0))

    def live(self, posted):
        self.paid[keyword := unquote_plus(posted[0]["keyword"])] += 1
        return dataforseo(dataforseo_task(items=organic([{"url": link(keyword)}]), cost=0.002))

    def expire(self):
        for task_id in self.tasks:
            self.tasks[task_id] |= {"code": 40403, "ready_at": -math.inf}
        self.uncollected.clear()


class SerpApiQueue(DataForSeoQueue):
    def name(self, url):
        return "archive" if "/searches/" in url else "search"

    def answer(self, url, body):
        self.calls.append((self.now(), name := self.name(url)))
        sent = parameters(url)
        assert sent["api_key"]
        if name == "search":
            assert sent["async"] == "true"
            self.paid[page := f"{sent['q']} {sent.get('start', 0)}"] += 1
            return 200, {"search_metadata": {"id": self.add(page), "status": "Queued"}}
        task = self.tasks[task_id := urlsplit(url).path.rpartition("/")[2].removesuffix(".json")]
        if task["code"] == 40403:
            return 410, {"error": "The search has expired."}
        if task["ready_at"] > self.now():
            return 200, {"search_metadata": {"id": task_id, "status": "Processing"}}
        return 200, {
            "search_metadata": {"id": task_id, "status": "Success"},
            "organic_results": [{"link": f"{link(task['keyword'])}/{n}"} for n in range(10)],
            "serpapi_pagination": {"next": "https://serpapi.example/next"},
        }


class Line(httpx.AsyncBaseTransport):
    """The way to a queue, in virtual time, for `virtual.mill` and `folders.virtual_run`.

    `fault(call)` may give a status or a body to send instead, "lost request" or "lost reply".
    """

    hosts = ("a",)

    def __init__(self, queue, fault=lambda call: None):
        self.queue, self.fault = queue, fault
        self.in_flight = self.most_in_flight = 0

    async def handle_async_request(self, request):
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        try:
            await trio.sleep(0.2)
        finally:
            self.in_flight -= 1
        fault = self.fault(self.queue.name(url := str(request.url)))
        if isinstance(fault, (int, dict)):
            return httpx.Response(fault) if isinstance(fault, int) else httpx.Response(200, json=fault)
        if fault != "lost request":
            status, body = self.queue.answer(url, request.content)
        if fault:
            raise httpx.ReadError("reset")
        return httpx.Response(status, json=body)


def once(call, fault):
    """A `fault` for the first call of this name."""
    left = [fault]
    return lambda name: left.pop() if name == call and left else None


def served(queue, before_reply=lambda call: None):
    """The queue on loopback. Yields its address."""
    queue.now, lock = time.monotonic, threading.Lock()

    def respond(request):
        with lock:
            reply = queue.answer(request.url, request.body)
        before_reply(queue.name(request.url))
        return reply

    return answering(respond)
