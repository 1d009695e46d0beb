# The cells that one column has had so far. A column of keys or labels has few, so each is unquoted,
# checked and kept only once; and its code then leads to its key's row with no further hashing.

cdef enum:
    KNOWN_SLOT_BITS = 16
    MOST_KNOWN_CELLS = 30000
    MOST_KEPT_BYTES = 4 << 20  # of text that one scan hands on to the next
    FEW_KNOWN_CELLS = 512  # so many stay in the processor's first cache
    MOST_PROBES = 8
    HELD_BYTES = 32  # of a cell, in its entry
    FEWEST_CODED_ROWS = 2048  # in a block
    JUDGED_ROWS = 4096  # if nearly all of so many cells differ, the rest are not looked up

cdef extern from "text.h" nogil:
    void sc_hold(uint64_t* held, const char* text, const uint8_t* mask)
    bint sc_holds_the_same(const uint64_t* held, const uint64_t* other)

cdef struct KnownCell:  # a line of the processor's cache
    uint64_t held[4]
    int64_t written  # for a cell longer than HELD_BYTES, the offset of its bytes in the kept texts
    int64_t word, size, tag

cdef struct KnownCells:
    uint16_t* slots  # codes; NULL if cells are not being looked up
    KnownCell* entries  # by code. That of 0, which stands for no code, matches no cell.
    char* memory
    Py_ssize_t count

cdef uint8_t HELD_MASKS[2 * HELD_BYTES]  # the mask of each size begins that far before the middle
memset(HELD_MASKS, 0, sizeof(HELD_MASKS))
memset(HELD_MASKS, 0xFF, HELD_BYTES)


cdef int begin_knowing(KnownCells* known) except -1 nogil:
    """Of the entries' memory, only what is used is ever touched."""
    known.memory = <char*>malloc(sizeof(KnownCell) * (MOST_KNOWN_CELLS + 2) + (2 << KNOWN_SLOT_BITS))
    if known.memory == NULL:
        out_of_memory()
    known.slots, known.count = <uint16_t*>memset(known.memory, 0, 2 << KNOWN_SLOT_BITS), 1
    cdef char* after_slots = known.memory + (2 << KNOWN_SLOT_BITS)
    known.entries = <KnownCell*>(after_slots + -<uintptr_t>after_slots % CACHE_LINE)
    memset(known.entries, 0xFF, sizeof(KnownCell))
    return 0


cdef void stop_knowing(KnownCells* known) noexcept nogil:
    free(known.memory)
    known.slots, known.entries, known.memory = NULL, NULL, NULL


cdef inline bint is_text_spot(uint64_t found) noexcept nogil:
    return TEXT_SPOTS >> (found & 15) & 1


cdef inline uint16_t hold(uint64_t* held, Cursor cell) noexcept nogil:
    """Copies the cell's first HELD_BYTES to `held`, padded with zeros. Gives the slot that it hashes to."""
    cdef Py_ssize_t size = cell.end - cell.at
    sc_hold(held, cell.at, HELD_MASKS + HELD_BYTES - min(size, <Py_ssize_t>HELD_BYTES))
    cdef uint64_t hashed = sc_fold(held[0] ^ SEED_LOW, held[1] ^ SEED_HIGH)
    hashed += sc_fold(held[2] ^ SEED_HIGH, held[3] ^ SEED_LOW)
    while sc_unlikely(size > HELD_BYTES):
        hashed = sc_fold(sc_load64(cell.at + size - 8) ^ SEED_LOW, sc_load64(cell.at + size - 16) ^ hashed)
        size -= 16
    return hashed * GOLDEN_RATIO >> 64 - KNOWN_SLOT_BITS


cdef inline bint is_known_as(
    const KnownCell* entry, const uint64_t* held, const char* text, uint64_t found, const Buffer* texts
) noexcept nogil:
    cdef int64_t size = <uint32_t>found >> 4
    if sc_unlikely(entry.size != size or not sc_holds_the_same(entry.held, held)):
        return False
    if sc_unlikely(size > HELD_BYTES):
        return memcmp(texts.data + entry.written, text + (found >> 32), size) == 0
    return True


cdef Py_ssize_t read_known_cells(
    KnownCells* known, const Rule* rule, const RowRun* run, const uint64_t* spots, Buffer* texts, CellRun out,
    int64_t* others,
) noexcept nogil:
    """Each pass fetches what the next needs. Lists and counts the rows that it leaves, which have no code."""
    cdef const char* text = run.text
    cdef const KnownCell* entries = known.entries
    cdef const uint16_t* slots = known.slots
    cdef uint64_t held[4 * RUN_ROWS]
    cdef uint16_t first_slots[RUN_ROWS]
    cdef Py_ssize_t row, code, count = run.count, left = 0
    for row in range(count):
        first_slots[row] = hold(held + 4 * row, text_at_spot(text, spots[row]))
        sc_prefetch_near(slots + first_slots[row])
    for row in range(count if known.count > FEW_KNOWN_CELLS else 0):
        sc_prefetch_near(entries + slots[first_slots[row]])
    for row in range(count):
        code = slots[first_slots[row]]
        if sc_unlikely(
            not is_text_spot(spots[row])
            or not is_known_as(entries + code, held + 4 * row, text, spots[row], texts)
        ):
            code = code_of_cell(known, rule, text, spots[row], texts, held + 4 * row, first_slots[row])
            others[left], left = row, left + (code == 0)
        out.tags[row], out.words[row], out.codes[row] = entries[code].tag, entries[code].word, code
    return left


cdef Py_ssize_t code_of_cell(
    KnownCells* known, const Rule* rule, const char* text, uint64_t found, Buffer* texts,
    const uint64_t* held, uint16_t slot,
) noexcept nogil:
    """Adds the cell if it is new. 0 if it is no text, there is no room, or too many cells collide with it."""
    cdef KnownCell* cell = known.entries + known.count
    for _ in range(MOST_PROBES if is_text_spot(found) else 0):
        if known.slots[slot] == 0:
            if known.count == MOST_KNOWN_CELLS:
                break
            memcpy(cell.held, held, HELD_BYTES)
            cell.size = <uint32_t>found >> 4
            if cell.size > HELD_BYTES:
                cell.written = keep_text(texts, text_at_spot(text, found)) >> 32
            cell.tag = value_at_spot(rule, text, found, texts, &cell.word)
            known.slots[slot], known.count = known.count, known.count + 1
            return known.slots[slot]
        if is_known_as(known.entries + known.slots[slot], held, text, found, texts):
            return known.slots[slot]
        slot += 1
    return 0


@cython.final
cdef class KeptCells:
    """The texts of one scan or of several in turn, and the known cells of each column. Both only grow."""

    cdef Buffer texts
    cdef KnownCells* known
    cdef Py_ssize_t column_count, rows

    def __cinit__(self, Py_ssize_t columns):
        self.known = <KnownCells*>zeroed(sizeof(KnownCells) * (columns + 1))  # and a scan's extra column
        self.column_count = columns

    def __dealloc__(self):
        cdef Py_ssize_t column
        for column in range(self.column_count):
            stop_knowing(self.known + column)
        sc_free(self.known)
        sc_free(self.texts.data)
