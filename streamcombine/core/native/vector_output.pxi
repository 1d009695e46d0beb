# From vectors to the columns of a block, without the GIL.
#
# `picks` are the lanes to take. Each function writes into the room after its column's last row, and returns
# how many lanes in a row it could take. The next one needs Python.

cdef Cell SHORT_MASKS[16]  # the bytes of a cell that text of each size fills
memset(SHORT_MASKS, 0, sizeof(SHORT_MASKS))
for _size in range(16):
    memset(&SHORT_MASKS[<int>_size], 0xFF, _size)

cdef struct Picks:
    const int64_t* lanes
    Py_ssize_t count


cdef inline Lane in_role(int role, Lane value) noexcept nogil:
    """The value as a kernel of this role takes it; or a failed lane."""
    if not is_item(value.tag) or role == AS_SIDED:
        return FAILED_LANE
    if value.tag == NONE:
        return value
    if role == AS_PRESENT or role == AS_HASHED:
        return lane(INT, 1 if role == AS_PRESENT else hash_item(value.tag, value.word, value.text))
    if needs_number(role):
        value.tag = INT if value.tag == BOOL else value.tag
        return value if is_valid_number(role, value.tag) else FAILED_LANE
    return value


cdef Py_ssize_t put_values(
    Values values, Py_ssize_t first, int role, const Vector* vector, Picks picks
) except -1 nogil:
    cdef const int64_t* given = vector.words
    cdef const uint8_t* given_tags = vector.tags
    cdef int64_t* words = values.words() + first
    cdef uint8_t* tags = values.tags() + first
    cdef bint takes_numbers = role == AS_ANY or role == AS_HASHABLE or keeps_numbers(role)
    cdef int highest = INT if role == AS_INTEGER else FLOAT, unusual = 0
    cdef Py_ssize_t at
    cdef Lane value
    if takes_numbers and vector.tag <= highest:  # NONE, INT and FLOAT are the lowest tags, after MIXED
        if picks.lanes[picks.count - 1] - picks.lanes[0] == picks.count - 1:
            memcpy(words, given + picks.lanes[0], 8 * picks.count)
            memcpy(tags, given_tags + picks.lanes[0], picks.count)
        else:
            for at in range(picks.count):
                words[at], tags[at] = given[picks.lanes[at]], given_tags[picks.lanes[at]]
        for at in range(picks.count if vector.tag == MIXED else 0):
            unusual |= tags[at] > highest
        if not unusual:
            return picks.count
    for at in range(picks.count):
        value = in_role(role, lane_at(vector, picks.lanes[at]))
        if value.tag == FAILED:
            return at
        values.put_lane(first + at, value)
    return picks.count


cdef Py_ssize_t put_times(
    int64_t* times, Timestamps timestamps, int64_t horizon, const Vector* vector, Picks picks
) except -1 nogil:
    cdef Py_ssize_t at
    cdef Lane stamp
    for at in range(picks.count):
        stamp = lane_at(vector, picks.lanes[at])
        if stamp.tag == TEXT:
            stamp.tag = read_plain_time(stamp.text, stamp.word, &stamp.word)
        times[at] = timestamps.of_word(stamp.tag, stamp.word)
        if times[at] == BEGIN or times[at] > horizon:
            return at
    return picks.count


cdef Py_ssize_t put_keys(Keys keys, const Vector* given, Picks picks) except -1 nogil:
    cdef Vector vector = given[0]
    cdef Cell* cells = keys.cells() + keys.length
    cdef Kinds kinds = Kinds(keys.kinds, 0)
    cdef Py_ssize_t at
    cdef const char* text
    cdef uint64_t size
    cdef int tag
    if vector.tag == INT:
        for at in range(picks.count):
            cells[at] = Cell(vector.words[picks.lanes[at]], INT_FORM)
        keys.kinds |= 1
        return picks.count
    for at in range(picks.count):
        tag, size = vector.tags[picks.lanes[at]], vector.words[picks.lanes[at]]
        if tag == TEXT and size < MAX_KEY_BYTES:
            text = vector.texts[picks.lanes[at]]
            if size < 16 and <uintptr_t>text - vector.padded_start < vector.padded_size:
                cells[at].low = sc_load64(text) & SHORT_MASKS[size].low  # masking needs no branch on the size
                cells[at].high = sc_load64(text + 8) & SHORT_MASKS[size].high | size << 56
            else:
                set_text(cells + at, &keys.arena, text, size)
        elif is_word(tag):
            set_scalar(cells + at, tag, size)
            kinds.position = 0
            note_kind(&kinds, tag)
        else:
            picks.count = at
            break
    keys.kinds = kinds.seen
    return picks.count


cdef Py_ssize_t put_tuple_keys(
    Keys keys, const Vector* vectors, const int64_t* parts, Py_ssize_t width, Picks picks
) except -1 nogil:
    """`parts` are the registers of the tuple's items. A text of 255 bytes or more is left to Python."""
    cdef Cell* cells = keys.cells() + keys.length
    cdef Kinds kinds = Kinds(keys.kinds, 0)
    cdef const Vector* vector
    cdef Py_ssize_t at, part
    cdef size_t mark
    cdef char* free
    cdef Lane item
    for at in range(picks.count if width < 255 else 0):
        mark, kinds.position = keys.arena.size, 0
        reserve(&keys.arena, mark + 2 + 272 * width)  # a head, 254 bytes of text, and 16 to spare
        free = keys.arena.data + mark
        free[0], free[1] = TUPLE, width
        free += 2
        for part in range(width):
            vector = vectors + parts[part]
            item = lane_at(vector, picks.lanes[at])
            free[0] = item.tag
            if item.tag == TEXT and item.word < 255:
                free[1] = item.word
                if item.word <= 16 and <uintptr_t>item.text - vector.padded_start < vector.padded_size:
                    memcpy(free + 2, item.text, 16)  # a fixed size needs no call
                elif item.word:
                    memcpy(free + 2, item.text, item.word)
                free += 2 + item.word
            elif is_word(item.tag):
                item.word = key_word(item.tag, item.word)
                memcpy(free + 1, &item.word, 8)
                free += 9
            else:
                return at
            note_kind(&kinds, item.tag)
        keys.arena.size, keys.kinds = free - keys.arena.data, kinds.seen
        set_packed(cells + at, &keys.arena, mark)
    return picks.count if width < 255 else 0
