"""A process that draws pages. It ends with the proxy, or when nobody asks."""

import gc
import os

from proxy.workers.process import Parent
from tachograph.monitor.site import KEEP_OPEN_S, Site

IDLE_EXIT_S = 120

if __name__ == "__main__":
    os.nice(10)
    # A long history parses into many objects and no cycles, and the collector would walk them again and again.
    gc.set_threshold(50_000)
    parent = Parent[tuple[int, str, bytes], tuple[str, dict[str, str]]]()
    site = Site(*parent.arguments)
    while questions := parent.receive(IDLE_EXIT_S):
        while questions:
            for route, query in questions:
                page = site.page(route, query)
                # Unpickling a Page would load the renderers into the proxy.
                parent.send((page.status, page.content_type, page.body))
            questions = parent.receive(KEEP_OPEN_S)
        site.close()
