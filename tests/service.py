"""A WSGI application that loads its models before the server forks."""

import json
import os

from ppdet_yolo import Detector

DETECTORS = [Detector.load(path) for path in os.environ["MODELS"].split(os.pathsep)]
IMAGES = os.environ["IMAGES"].split(os.pathsep)


def answer(number):
    detector = DETECTORS[number % len(DETECTORS)]
    return detector.predict(IMAGES[number // len(DETECTORS) % len(IMAGES)], 0.05).to_json()


SERIAL = [answer(number) for number in range(len(DETECTORS) * len(IMAGES))]


def application(environ, start_response):
    start_response("200 OK", [])
    path = environ["PATH_INFO"][1:]
    return [(answer(int(path)) if path else json.dumps(SERIAL)).encode()]
