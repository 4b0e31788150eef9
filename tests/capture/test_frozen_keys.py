"""A frozen graph reads again what it stores, however the place is named."""

import symtrace as st


def test_an_object_as_the_key():
    class Node:
        pass

    node = Node()
    visits = {node: 0}

    def visit(step):
        visits[node] += step
        return visits[node]

    frozen = st.trace(visit, 1).freeze()
    assert [frozen(1), frozen(2)] == [1, 3]
    assert visits == {node: 0}


def test_a_descriptor_that_only_sets():
    class Doubled:
        def __set__(self, instance, value):
            vars(instance)["size"] = value * 2

    box = type("Box", (), {"size": Doubled()})()
    box.size = 1

    def grow(step):
        box.size += step
        return box.size

    frozen = st.trace(grow, 1).freeze()
    assert [frozen(1), frozen(1)] == [6, 14]
