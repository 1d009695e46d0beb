# The cells that one column of a block has had so far. A column of keys or labels has few, so each is unquoted,
# checked and kept only once; and its code then leads to its key's row with no further hashing.

cdef enum:
    KNOWN_SLOT_BITS = 16
    MOST_KNOWN_CELLS = 20000
    MOST_PROBES = 8
    HELD_BYTES = 32  # of a cell, in its entry
    FEWEST_CODED_ROWS = 2048  # in a block
    JUDGED_ROWS = 4096  # if nearly all of so many cells differ, the rest are not looked up

cdef struct KnownCell:
    uint64_t held[4]
    const char* text  # where it first stood
    int64_t word
    uint32_t size
    int tag

cdef struct KnownCells:
    uint16_t* slots  # codes; NULL if cells are not being looked up
    Buffer entries  # by code. That of 0, which stands for no code, matches no cell.
    Py_ssize_t count

cdef uint8_t HELD_MASKS[2 * HELD_BYTES]  # the mask of each size begins that far before the middle
memset(HELD_MASKS, 0, sizeof(HELD_MASKS))
memset(HELD_MASKS, 0xFF, HELD_BYTES)


cdef int begin_knowing(KnownCells* known) except -1 nogil:
    known.slots, known.count = <uint16_t*>zeroed(2 << KNOWN_SLOT_BITS), 1
    reserve(&known.entries, sizeof(KnownCell) * JUDGED_ROWS // 2)
    memset(known.entries.data, 0xFF, sizeof(KnownCell))
    return 0


cdef void stop_knowing(KnownCells* known) noexcept nogil:
    sc_free(known.slots)
    sc_free(known.entries.data)
    known.slots, known.entries = NULL, Buffer(NULL, 0, 0)


cdef inline uint64_t hold(KnownCell* cell, const char* text, Py_ssize_t size) noexcept nogil:
    """Gives its hash."""
    cdef const uint8_t* mask = HELD_MASKS + HELD_BYTES - min(size, <Py_ssize_t>HELD_BYTES)
    cdef Py_ssize_t at
    for at in range(4):
        cell.held[at] = sc_load64(text + 8 * at) & sc_load64(mask + 8 * at)
    cdef uint64_t hashed = sc_fold(cell.held[0] ^ SEED_LOW, cell.held[1] ^ SEED_HIGH)
    hashed += sc_fold(cell.held[2] ^ SEED_HIGH, cell.held[3] ^ SEED_LOW)
    while sc_unlikely(size > HELD_BYTES):
        hashed = sc_fold(sc_load64(text + size - 8) ^ SEED_LOW, sc_load64(text + size - 16) ^ hashed)
        size -= 16
    return hashed * GOLDEN_RATIO


cdef inline bint is_known_as(const KnownCell* entry, const KnownCell* cell, Cursor text) noexcept nogil:
    cdef uint64_t size = text.end - text.at, differs = entry.size ^ size
    cdef Py_ssize_t at
    for at in range(4):
        differs |= entry.held[at] ^ cell.held[at]
    return not differs and (not sc_unlikely(size > HELD_BYTES) or memcmp(entry.text, text.at, size) == 0)


cdef inline Py_ssize_t read_known_cells(
    const KnownCells* known, const char* text, const uint64_t* spots, Py_ssize_t start, Py_ssize_t stop,
    uint8_t* tags, int64_t* words, uint32_t* codes,
) noexcept nogil:
    """From `start` up to a cell that is not in its first slot, whose place it gives."""
    cdef const KnownCell* entries = <const KnownCell*>known.entries.data
    cdef const uint16_t* slots = known.slots
    cdef KnownCell cell
    cdef Cursor written
    cdef Py_ssize_t row, code
    for row in range(start, stop):
        written = text_at_spot(text, spots[row])
        code = slots[hold(&cell, written.at, written.end - written.at) >> 64 - KNOWN_SLOT_BITS]
        if sc_unlikely(not is_text_spot(spots[row]) or not is_known_as(entries + code, &cell, written)):
            return row
        tags[row], words[row], codes[row] = entries[code].tag, entries[code].word, code
    return stop


cdef inline bint is_text_spot(uint64_t found) noexcept nogil:
    return (found & 15) - DELIMITED <= ESCAPED - DELIMITED


cdef Py_ssize_t code_of_cell(
    KnownCells* known, const Rule* rule, const char* text, uint64_t found, Buffer* texts
) noexcept nogil:
    """Adds the cell if it is new, for which `entries` has room. 0 if too many cells collide with it."""
    cdef KnownCell* entries = <KnownCell*>known.entries.data
    cdef KnownCell* cell = entries + known.count
    cdef Cursor written = text_at_spot(text, found)
    cdef uint16_t slot = hold(cell, written.at, written.end - written.at) >> 64 - KNOWN_SLOT_BITS
    for _ in range(MOST_PROBES):
        if known.slots[slot] == 0:
            cell.text, cell.size = written.at, written.end - written.at
            cell.tag = value_at_spot(rule, text, found, texts, &cell.word)
            if (cell.tag == TEXT or cell.tag == UNSETTLED) and not is_kept_utf8(texts, cell.word):
                cell.tag = DOUBTED
            known.slots[slot], known.count = known.count, known.count + 1
        if is_known_as(entries + known.slots[slot], cell, written):
            return known.slots[slot]
        slot += 1
    return 0


cdef inline bint is_kept_utf8(const Buffer* texts, int64_t word) noexcept nogil:
    cdef const char* text = texts.data + (word >> 32)
    return is_ascii(text, <uint32_t>word) or is_utf8(<const uint8_t*>text, <uint32_t>word)
