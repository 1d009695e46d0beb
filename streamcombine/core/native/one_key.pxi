# The state of one key across many tables, as a sliding window needs it from its slices.
#
# Each table's slot, key and states are apt to miss the processor's cache. So tables are taken in groups, and
# each of those loads is begun for the whole group before the first is needed.

cdef enum:
    TABLE_GROUP = 32


def merge_key(Keys key not None, list tables not None, list columns not None):
    check_range(1, key.length, 1)
    cdef Ints first = counting(0, 1), rows = new_ints(1)
    cdef KeyIndex index
    cdef list indexes, states, held
    cdef Py_ssize_t start, number, at
    cdef bint is_found = False
    key_at = key.__getitem__
    for start in range(0, len(tables), TABLE_GROUP):
        group = tables[start : start + TABLE_GROUP]
        indexes, states = [table.index for table in group], [table.columns for table in group]
        if key.objects is None:
            prefetch_key(key.run(0, 1), indexes, states)
        for number in range(len(indexes)):
            index, held = indexes[number], states[number]
            if index is None or held is None or len(held) != len(columns):
                raise ValueError("these tables cannot be merged")
            rows.items()[0] = row_of_key(index, key)
            if rows.items()[0] >= 0:
                is_found = True
                for at in range(len(held)):
                    merge_copy(
                        sc_list_item(columns, at, None), sc_list_item(held, at, None), first, rows, key_at
                    )
    return is_found


cdef int prefetch_key(KeyRun key, list indexes, list states) except -1:
    cdef uint32_t hashed = table_hash(key.cells, key.arena, GOLDEN_RATIO)
    cdef KeyIndex index
    cdef Py_ssize_t number
    cdef int64_t row
    for index in indexes:
        if index is not None and index.slots.items != NULL:
            sc_prefetch(index.slots.items + home_of(&index.slots, hashed))
    for number in range(len(indexes)):
        index = indexes[number]
        if index is not None and index.slots.items != NULL and index.keys.length > 0:
            guess_row(&index.slots, index.keys.cells(), hashed, &row)
            for column in states[number]:
                if isinstance(column, CellStates) and row < (<States>column).length:
                    sc_prefetch((<CellStates>column).cell(row))
    return 0


cdef int64_t row_of_key(KeyIndex index, Keys key) except -2:
    """Or -1, if the index lacks it."""
    cdef int64_t row
    if not index.can_use_cells(key):
        return index.rows.get(key.get(0), -1)
    index.find_cells(key.run(0, 1), &row)
    return row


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
