"""Apache Otava's change points for each series on stdin. It runs in an environment of its own, as Otava pins numpy."""

import json
import sys

from otava.analysis import compute_change_points

request = json.load(sys.stdin)
found = [compute_change_points(series, min_magnitude=request["least"])[0] for series in request["series"]]
json.dump([[int(each.index) for each in own if each.stats.mean_2 > each.stats.mean_1] for own in found], sys.stdout)
