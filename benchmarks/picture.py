"""The README's picture: a row a timer, and a dot for each time that it held a file against itself."""

import math
from html import escape

from launching import rms_percent

WIDTH, ROW, LEFT, RIGHT = 760, 26, 190, 670
NAMES = {"torch_timer": "torch.utils.benchmark", "pytest_benchmark": "pytest-benchmark", "do_bench": "triton do_bench"}
GREY, BLUE = "#768390", "#2f81f7"  # Both can be read on light and on dark.


def text(x, y, words, anchor="start", weight="normal", colour=GREY):
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}" font-weight="{weight}" fill="{colour}">{escape(words)}</text>'


def draw(settings):
    """`settings` holds each timer's log ratios, by a title."""
    worst = max(abs(ratio) for timers in settings.values() for ratios in timers.values() for ratio in ratios)
    step = math.ceil(100 * worst / 3)

    def x_of(percent):
        return round((LEFT + RIGHT) / 2 + percent / (3 * step) * (RIGHT - LEFT) / 2, 1)

    y = 20
    marks = [text(0, y, "One file timed against itself. The true difference is 0", weight="bold")]
    marks.append(text(WIDTH, y, "RMS error", "end", "bold"))
    for title, timers in settings.items():
        marks.append(text(0, y := y + ROW + 8, title, weight="bold"))
        for timer, ratios in timers.items():
            colour, weight = (BLUE, "bold") if timer == "vitbench" else (GREY, "normal")
            marks.append(text(14, y := y + ROW, NAMES.get(timer, timer), weight=weight, colour=colour))
            marks.append(text(WIDTH, y, f"{rms_percent(ratios):.1f}%", "end", weight, colour))
            dots = "".join(f'<circle cx="{x_of(100 * ratio)}" cy="{y - 5}" r="4"/>' for ratio in ratios)
            marks.append(f'<g fill="{colour}" opacity="0.9" fill-opacity="0.45">{dots}</g>')
    for percent in range(-3 * step, 4 * step, step):
        marks.append(f'<path d="M{x_of(percent)} 62V{y + 12}" stroke="{GREY}" opacity="{0.2 if percent else 0.7}"/>')
        marks.append(text(x_of(percent), y + 30, f"{percent:+}%".replace("-", "−") if percent else "0", "middle"))
    head = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {y + 38}" width="{WIDTH}"'
    return "\n".join([f'{head} font-family="sans-serif" font-size="14">', *marks, "</svg>\n"])
