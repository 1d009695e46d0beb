# The hash table of a KeyIndex: open addressing over slots of (32 bits of hash, row + 1), at most half full.
# A key's home slot is the top bits of its hash, so growing reads the old slots in order and no keys.
#
# In a large table keys are found a run at a time, with no branch on the data, so that many loads from memory
# overlap: each key's row is guessed from its hash, and then checked. The few misses are probed one by one.

cdef extern from "portable.h" nogil:
    uint32_t sc_row_among_four(const uint64_t* slots, uint32_t hashed)

cdef enum:
    KEY_RUN = 1024
    SPARSE_KEYS = 4096  # up to here slots are kept so sparse that nearly every key is in its home slot
    SPARSE_SPREAD = 16  # slots for each key

cdef struct Slots:
    uint64_t* items  # 2**bits of them, aligned to a cache line
    void* memory
    int bits
    uint64_t room  # keys
    uint64_t home_mask  # in a large table, homes are multiples of four, so four slots share a cache line
    uint64_t multiplier  # 0 makes every key collide

cdef struct Misses:
    uint32_t hashes[KEY_RUN]
    uint32_t places[KEY_RUN]
    Py_ssize_t count

cdef uint64_t GOLDEN_RATIO = 0x9E3779B97F4A7C15ULL  # of 2**64
# Seeded in each process, so that no input can be built to collide.
cdef uint64_t SEED_LOW = int.from_bytes(os.urandom(8), "little")
cdef uint64_t SEED_HIGH = int.from_bytes(os.urandom(8), "little")


cdef inline uint64_t seeded_hash(const Cell* cell, const char* arena, Cell seeds) noexcept nogil:
    cdef uint64_t low = cell.low, high = cell.high
    cdef const char* data
    cdef const char* last
    if form_of(cell) >= LONG_TEXT:
        data = arena + cell.low
        last = data + <uint32_t>cell.high - 16
        while data < last:
            high = sc_fold(sc_load64(data) ^ seeds.low, sc_load64(data + 8) ^ seeds.high ^ high)
            data += 16
        low, high = sc_load64(last), sc_load64(last + 8) ^ high
    return sc_fold(low ^ seeds.low, high ^ seeds.high)


cdef inline uint32_t table_hash(const Cell* cell, const char* arena, uint64_t multiplier) noexcept nogil:
    return seeded_hash(cell, arena, Cell(SEED_LOW, SEED_HIGH)) * multiplier >> 32


cdef inline uint64_t difference_at(const char* a, const char* b, size_t at) noexcept nogil:
    return sc_load64(a + at) ^ sc_load64(b + at) | sc_load64(a + at + 8) ^ sc_load64(b + at + 8)


cdef inline bint same_key(
    const Cell* a, const char* a_arena, const Cell* b, const char* b_arena
) noexcept nogil:
    if a.high != b.high:
        return False
    if form_of(a) < LONG_TEXT:
        return a.low == b.low
    cdef size_t at = 0, last = <uint32_t>a.high - 16
    cdef uint64_t difference = difference_at(a_arena + a.low, b_arena + b.low, last)
    while at < last:
        difference |= difference_at(a_arena + a.low, b_arena + b.low, at)
        at += 16
    return difference == 0


cdef inline bint are_sparse(const Slots* slots) noexcept nogil:
    return slots.home_mask & 1


cdef inline uint64_t home_of(const Slots* slots, uint32_t hashed) noexcept nogil:
    return hashed >> 32 - slots.bits & slots.home_mask


cdef int allocate_slots(Slots* made, uint64_t count) except -1 nogil:
    cdef uint64_t spread = SPARSE_SPREAD if count <= SPARSE_KEYS else 2
    made.bits = 4
    while spread * count > <uint64_t>1 << made.bits:
        made.bits += 1
    if made.bits > 32:
        with gil:
            raise MemoryError("no room for more keys in one table; pass memory_limit= to spill")
    made.home_mask = ~<uint64_t>0 if count <= SPARSE_KEYS else ~<uint64_t>3
    made.room = (<uint64_t>1 << made.bits) // (SPARSE_SPREAD if count <= SPARSE_KEYS else 2)
    made.memory = zeroed((<size_t>8 << made.bits) + 2 * CACHE_LINE)  # four slots can be read from any home
    made.items = <uint64_t*>(<char*>made.memory + (-<uintptr_t>made.memory & CACHE_LINE - 1))
    return 0


cdef inline uint64_t past_used(const Slots* slots, uint64_t home) noexcept nogil:
    """Where to look for an empty slot. Groups of four fill from the front, so this needs no branch."""
    if are_sparse(slots):
        return home
    return home + (slots.items[home] != 0) + (slots.items[home + 1] != 0) + (slots.items[home + 2] != 0)


cdef inline void place_slot(const Slots* slots, uint64_t slot) noexcept nogil:
    cdef uint64_t at = past_used(slots, home_of(slots, slot >> 32))
    while slots.items[at]:
        at = at + 1 & (<uint64_t>1 << slots.bits) - 1
    slots.items[at] = slot


cdef void move_slots(Slots source, Slots target) noexcept nogil:
    """Empty slots are skipped without a branch, since which are empty cannot be predicted."""
    cdef uint64_t used[KEY_RUN]
    cdef uint64_t first = 0, total = <uint64_t>1 << source.bits, at, count
    while first < total:
        count = 0
        for at in range(first, min(first + KEY_RUN, total)):
            used[count] = source.items[at]
            count += source.items[at] != 0
        for at in range(count):
            place_slot(&target, used[at])
        first += KEY_RUN


cdef inline uint64_t* probe(
    const Slots* slots, KeyRun held, const Cell* cell, const char* arena, uint32_t hashed
) noexcept nogil:
    """The key's slot, or the empty one where it belongs."""
    cdef uint64_t at = home_of(slots, hashed)
    if sc_row_among_four(slots.items + at, hashed) == 0:
        at = past_used(slots, at)
    cdef uint64_t slot = slots.items[at]
    while slot and not (
        slot >> 32 == hashed and same_key(cell, arena, held.cells + <uint32_t>slot - 1, held.arena)
    ):
        at = at + 1 & (<uint64_t>1 << slots.bits) - 1
        slot = slots.items[at]
    return slots.items + at


cdef inline int64_t sparse_row(const Slots* slots, const Cell* held, Cell key, Cell seeds) noexcept nogil:
    """The row of a short key, or -1. In sparse slots its branch is seldom taken."""
    cdef uint64_t hashed = sc_fold(key.low ^ seeds.low, key.high ^ seeds.high) * slots.multiplier
    cdef uint64_t at = hashed >> 64 - slots.bits
    cdef int64_t row = <int64_t><uint32_t>slots.items[at] - 1
    while row >= 0 and sc_unlikely(held[row].low != key.low or held[row].high != key.high):
        at = at + 1 & (<uint64_t>1 << slots.bits) - 1
        row = <int64_t><uint32_t>slots.items[at] - 1
    return row


cdef Py_ssize_t known_cells(Slots slots, const Cell* held, KeyRun run, int64_t* rows) noexcept nogil:
    """Look up the leading keys that are known, and count them. For short keys in sparse slots."""
    cdef Cell seeds = Cell(SEED_LOW, SEED_HIGH)
    cdef Py_ssize_t at
    for at in range(run.count):
        rows[at] = sparse_row(&slots, held, run.cells[at], seeds)
        if sc_unlikely(rows[at] < 0):
            return at
    return run.count


cdef inline void guess_row(
    const Slots* slots, const Cell* held, uint32_t hashed, int64_t* row
) noexcept nogil:
    """At least one key is held, so row 0 can stand in for a key that has no candidate."""
    cdef uint32_t found = sc_row_among_four(slots.items + home_of(slots, hashed), hashed)
    row[0] = found - (found != 0)
    sc_prefetch(held + row[0])


cdef void guess_rows(Slots slots, KeyRun held, KeyRun run, uint32_t* hashes, int64_t* rows) noexcept nogil:
    cdef Py_ssize_t at
    for at in range(run.count):
        hashes[at] = table_hash(run.cells + at, run.arena, slots.multiplier)
        sc_prefetch(slots.items + home_of(&slots, hashes[at]))
        if at >= LOOKAHEAD:
            guess_row(&slots, held.cells, hashes[at - LOOKAHEAD], rows + at - LOOKAHEAD)
    for at in range(max(run.count - LOOKAHEAD, 0), run.count):
        guess_row(&slots, held.cells, hashes[at], rows + at)


cdef Py_ssize_t wrong_guesses(KeyRun held, KeyRun run, const int64_t* rows, uint32_t* places) noexcept nogil:
    cdef Py_ssize_t at, missed = 0, ahead = run.count - LOOKAHEAD // 2 if held.count > SPARSE_KEYS else 0
    cdef const Cell* cell
    for at in range(0 if run.arena else run.count):
        cell, places[missed] = held.cells + rows[at], at
        missed += (cell.low ^ run.cells[at].low | cell.high ^ run.cells[at].high) != 0
    for at in range(run.count if run.arena else 0):
        if at < ahead and form_of(cell := held.cells + rows[at + LOOKAHEAD // 2]) >= LONG_TEXT:
            sc_prefetch(held.arena + cell.low)
            sc_prefetch(held.arena + cell.low + <uint32_t>cell.high - 1)
        places[missed] = at
        missed += not same_key(run.cells + at, run.arena, held.cells + rows[at], held.arena)
    return missed


cdef void find_run(Slots slots, KeyRun held, KeyRun run, int64_t* rows, Misses* misses) noexcept nogil:
    """Write the rows of most of the known keys among up to KEY_RUN, and list the others."""
    cdef Py_ssize_t at = 0
    if run.arena == NULL and are_sparse(&slots):
        misses.count = 0
        while (at := at + known_cells(slots, held.cells, run_from(run, at, KEY_RUN), rows + at)) < run.count:
            misses.hashes[at] = table_hash(run.cells + at, NULL, slots.multiplier)
            misses.places[misses.count], misses.count, at = at, misses.count + 1, at + 1
    elif held.count:
        guess_rows(slots, held, run, misses.hashes, rows)
        misses.count = wrong_guesses(held, run, rows, misses.places)
    else:
        for at in range(run.count):
            misses.hashes[at], misses.places[at] = table_hash(run.cells + at, run.arena, slots.multiplier), at
        misses.count = run.count
