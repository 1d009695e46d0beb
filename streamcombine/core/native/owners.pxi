# Several threads on one table. Each finds some of a block's keys, and then folds the rows that it owns.

cdef enum:
    GATHERED = 512  # records whose values are copied together, for a kernel's loop


cdef list by_owner(const int64_t* rows, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t owners, int stripe_bits):
    """The positions of the rows of each owner, and then those of -1."""
    cdef Ints labels = new_ints(stop - start)
    cdef int64_t* owner = labels.items()
    cdef Py_ssize_t at
    with nogil:
        for at in range(stop - start):
            # The golden ratio spreads stripes evenly over any number of owners.
            owner[at] = <uint64_t><uint32_t>((rows[start + at] >> stripe_bits) * 0x9E3779B9U) * owners >> 32
            owner[at] += (owners - owner[at]) & rows[start + at] >> 63
    return scatter(labels, owners + 1, start)


cdef struct Gathered:
    uint8_t tags[GATHERED]
    int64_t words[GATHERED]


cdef inline ValuesPart gather_values(
    Values values, const int64_t* picks, Py_ssize_t count, Gathered* room
) noexcept nogil:
    cdef ValuesPart whole = part_of(values, 0)
    cdef Py_ssize_t at
    if whole.tags == NULL:
        return whole
    for at in range(count):
        room.tags[at], room.words[at] = whole.tags[picks[at]], whole.words[picks[at]]
    return ValuesPart(&room.tags[0], &room.words[0], whole.texts, NULL, 0)


cdef inline const int64_t* gather_words(
    Ints words, const int64_t* picks, Py_ssize_t count, int64_t* room
) noexcept nogil:
    cdef Py_ssize_t at
    if words is None:
        return NULL
    cdef const int64_t* given = words.items()
    for at in range(count):
        room[at] = given[picks[at]]
    return room


def fold_picked(column, Ints rows not None, Ints picks not None, Values values, Values seconds, block):
    if not isinstance(column, States):
        return 0
    cdef States states = column
    cdef Ints times = block.times, places = block.places
    states.check_columns(values, seconds, places is not None)
    picks.check_rows(min([len(each) for each in (rows, values, seconds, times, places) if each is not None]))
    if states.kind != FIRST and states.kind != LAST:
        times = places = None
    cdef Gathered first_room, second_room
    cdef int64_t word_room[3][GATHERED]
    cdef BlockPart part
    cdef const int64_t* run
    cdef Py_ssize_t done = 0, folded, at
    cdef bint is_outside = False
    with nogil:
        while done < picks.length:
            run, part.count = picks.items() + done, min(picks.length - done, GATHERED)
            part.rows = gather_words(rows, run, part.count, word_room[0])
            for at in range(part.count):
                is_outside |= <uint64_t>part.rows[at] >= <uint64_t>states.length
            if is_outside:
                break
            part.first = gather_values(values, run, part.count, &first_room)
            part.second = gather_values(seconds, run, part.count, &second_room)
            part.times = gather_words(times, run, part.count, word_room[1])
            part.places = gather_words(places, run, part.count, word_room[2])
            folded = states.fold_unboxed(&part, 0)
            done += folded
            if folded < part.count:
                break
    return done
