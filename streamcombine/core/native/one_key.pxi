# The state of one key across many tables, as a sliding window needs it from its slices.

def merge_key(Keys key not None, list tables not None, list columns not None):
    check_range(1, key.length, 1)
    cdef Ints first = counting(0, 1), rows = new_ints(1)
    cdef KeyIndex index
    cdef list held
    cdef Py_ssize_t at
    cdef bint is_found = False
    key_at = key.__getitem__
    for table in tables:
        index, held = table.index, table.columns
        if index is None or held is None or len(held) != len(columns):
            raise ValueError("these tables cannot be merged")
        if index.can_use_cells(key):
            index.find_cells(key.run(0, 1), rows.items())
        else:
            rows.items()[0] = index.rows.get(key.get(0), -1)
        if rows.items()[0] >= 0:
            is_found = True
            for at in range(len(held)):
                merge_copy(sc_list_item(columns, at, None), sc_list_item(held, at, None), first, rows, key_at)
    return is_found


cdef int merge_copy(object target, object states, Ints first, Ints rows, object key_at) except -1:
    """Cells need no copy, since their kernels never change a state in place."""
    if isinstance(states, CellStates) and type(target) is type(states):
        if (<States>target).kind != (<States>states).kind:
            raise ValueError("these columns cannot be merged")
        first.check_rows((<States>target).length)
        rows.check_rows((<States>states).length)
        return (<States>target).absorb(first, <States>states, rows, key_at)
    copy = states.take(rows)
    copy.detach()
    target.merge(first, copy, first, key_at)
    return 0
