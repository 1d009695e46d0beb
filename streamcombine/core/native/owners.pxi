# Several threads on one table. Each finds some of a block's keys, and then folds the rows that it owns.

cdef enum:
    GATHERED = 1024  # records whose values are copied together, for a kernel's loop


@cython.final
cdef class Owners:
    """Sorts positions by the thread that owns their row. Stripes of rows share few cache lines."""

    cdef list lists  # of Ints: one for each owner, and the last for new keys
    cdef int64_t** ends  # where each list goes on
    cdef uint64_t count
    cdef int stripe_bits

    def __cinit__(self, Py_ssize_t count, Py_ssize_t positions, Py_ssize_t rows):
        cdef Py_ssize_t owner
        self.count, self.ends = count, <int64_t**>zeroed(sizeof(int64_t*) * (count + 1))
        self.lists = [new_ints(positions) for _ in range(count + 1)]
        for owner in range(count + 1):
            self.ends[owner] = (<Ints>self.lists[owner]).items()
        while self.stripe_bits < 9 and rows >> self.stripe_bits > 32 * count:
            self.stripe_bits += 1

    def __dealloc__(self):
        PyMem_RawFree(self.ends)

    cdef void add(self, const int64_t* rows, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        cdef int64_t** ends = self.ends
        cdef int64_t* end
        cdef uint64_t owner, count = self.count
        cdef int stripe_bits = self.stripe_bits
        cdef Py_ssize_t at
        for at in range(start, stop):
            # The golden ratio spreads stripes evenly over any number of owners.
            owner = <uint64_t><uint32_t>((rows[at] >> stripe_bits) * 0x9E3779B9U) * count >> 32
            owner += (count - owner) & rows[at] >> 63
            end = ends[owner]
            end[0], ends[owner] = at, end + 1

    cdef list positions(self, Py_ssize_t bound):
        cdef Ints listed
        for owner, listed in enumerate(self.lists):
            listed.length, listed.bound = self.ends[<Py_ssize_t>owner] - listed.items(), bound
        return self.lists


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
