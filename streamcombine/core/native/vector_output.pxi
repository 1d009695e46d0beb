# From vectors to the columns of a block, without the GIL.
#
# `picks` are the lanes to take. Each function writes into the room after its column's last row, and returns
# how many lanes in a row it could take. The next one needs Python.

cdef enum:  # sets of tags, with a bit for each
    WORD_TAGS = (1 << OBJECT) - 1
    ITEM_TAGS = WORD_TAGS | 1 << TEXT

cdef struct Picks:
    const int64_t* lanes
    Py_ssize_t count


cdef inline bint are_consecutive(Picks picks) noexcept nogil:
    return picks.count > 0 and picks.lanes[picks.count - 1] - picks.lanes[0] == picks.count - 1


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


cdef bint holds_numbers_for(int role, const Vector* vector, Picks picks) noexcept nogil:
    """Whether a column of this role takes all these lanes as they are."""
    cdef uint32_t valid = 1 << NONE | 1 << INT | (role != AS_INTEGER) << FLOAT
    if not (role == AS_ANY or role == AS_HASHABLE or keeps_numbers(role)):
        return False
    return not tags_in(vector, picks.lanes[picks.count - 1] + 1) & ~valid


cdef Py_ssize_t put_values(
    Values values, Py_ssize_t first, int role, const Vector* vector, Picks picks
) except -1 nogil:
    cdef const int64_t* given = vector.words
    cdef const uint8_t* given_tags = vector.tags
    cdef int64_t* words = values.words() + first
    cdef uint8_t* tags = values.tags() + first
    cdef Py_ssize_t at
    cdef Lane value
    if holds_numbers_for(role, vector, picks):
        if are_consecutive(picks):
            memcpy(words, given + picks.lanes[0], 8 * picks.count)
            memcpy(tags, given_tags + picks.lanes[0], picks.count)
        else:
            for at in range(picks.count):
                words[at], tags[at] = given[picks.lanes[at]], given_tags[picks.lanes[at]]
        return picks.count
    if role == AS_PRESENT and not tags_in(vector, picks.lanes[picks.count - 1] + 1) & ~ITEM_TAGS:
        for at in range(picks.count):
            words[at] = tags[at] = given_tags[picks.lanes[at]] != NONE  # NONE, or the INT 1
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
    if are_consecutive(picks) and (vector.tag == UTC or vector.tag == NAIVE and timestamps.offsets is None):
        horizon = min(horizon, LATEST)
        if not any_outside(vector.words + picks.lanes[0], picks.count, EARLIEST, horizon):
            memcpy(times, vector.words + picks.lanes[0], 8 * picks.count)
            return picks.count
    for at in range(picks.count):
        stamp = lane_at(vector, picks.lanes[at])
        if stamp.tag == TEXT:
            stamp.tag = read_plain_time(stamp.text, stamp.word, &stamp.word)
        times[at] = timestamps.of_word(stamp.tag, stamp.word)
        if times[at] == BEGIN or times[at] > horizon:
            return at
    return picks.count


cdef Py_ssize_t leading_items(const Vector* vector, Picks picks, int64_t longest) noexcept nogil:
    """How many of the picks in a row are words, or texts of at most `longest` bytes."""
    cdef Py_ssize_t at
    cdef Lane item
    for at in range(picks.count):
        item = lane_at(vector, picks.lanes[at])
        if not (is_word(item.tag) or item.tag == TEXT and item.word <= longest):
            return at
    return picks.count


cdef inline WordRun word_keys(const Vector* vector, Picks picks) noexcept nogil:
    """The picks, if they are keys as they stand; else no words."""
    if vector.tag == FLOAT or not is_word(vector.tag) or not are_consecutive(picks):
        return WordRun(NULL, 0, 0)
    return WordRun(vector.words + picks.lanes[0], <uint64_t>(SCALAR + vector.tag) << 56, picks.count)


cdef Py_ssize_t put_short_texts(Cell* cells, Vector vector, Picks picks, Py_ssize_t start) noexcept nogil:
    """From `start` on, up to a key that is no short text."""
    cdef Py_ssize_t at
    for at in range(start, picks.count):
        if not is_short_text(&vector, picks.lanes[at]):
            return at
        cells[at] = short_text_cell(&vector, picks.lanes[at])
    return picks.count


cdef Py_ssize_t put_keys(Keys keys, const Vector* vector, Picks picks) except -1 nogil:
    if picks.count == 0:
        return 0
    cdef Cell* cells = keys.cells() + keys.length
    cdef WordRun words = word_keys(vector, picks)
    cdef Py_ssize_t at = 0
    cdef Lane key
    keys.kinds |= kinds_at(0, tags_in(vector, picks.lanes[picks.count - 1] + 1))
    if words.count:
        set_words(cells, words)
        return picks.count
    while at < picks.count:
        key = lane_at(vector, picks.lanes[at])
        if is_short_text(vector, picks.lanes[at]):
            at = put_short_texts(cells, vector[0], picks, at)
            continue
        if key.tag == TEXT and <uint64_t>key.word < MAX_KEY_BYTES:
            sc_prefetch_after(key.text, (key.word + 8) * COLUMN_LANES)
            set_text(cells + at, &keys.arena, key.text, key.word)
        elif is_word(key.tag):
            set_scalar(cells + at, key.tag, key.word)
        else:
            break
        at += 1
    return at


cdef inline char* pack_lane(char* free, const Vector* vector, Py_ssize_t at) noexcept nogil:
    """As `pack_item`, into room that has 16 bytes to spare. Gives the end of the item."""
    cdef int tag = vector.tags[at]
    cdef int64_t word = vector.words[at]
    cdef const char* text
    if tag != TEXT:
        free[0], word = tag, key_word(tag, word)
        memcpy(free + 1, &word, 8)
        return free + 9
    cdef uint64_t head = TEXT | word << 8
    text = vector.texts[at]
    if sc_unlikely(word >= 255):
        head = TEXT | 255 << 8 | word << 16
        memcpy(free, &head, 6)
        free += 4
    else:
        memcpy(free, &head, 2)
    if word > 16:
        copy_long(free + 2, text, word)
    elif not sc_unlikely(not is_padded(vector, text)):
        memcpy(free + 2, text, 16)  # a fixed size needs no call
    elif word:
        memcpy(free + 2, text, word)
    return free + 2 + word


cdef Py_ssize_t put_tuple_keys(
    Keys keys, const Vector* vectors, const int64_t* parts, Py_ssize_t width, Picks picks
) except -1 nogil:
    """`parts` are the registers of the tuple's items."""
    if picks.count == 0 or width >= 255:
        return 0
    cdef const Vector* items[255]
    cdef Cell* cells = keys.cells() + keys.length
    cdef Py_ssize_t at, part, lane, lanes = picks.lanes[picks.count - 1] + 1
    cdef uint64_t room = 16 + (2 + 9 * width) * picks.count, sizes, size, head = TUPLE | width << 8
    cdef uint32_t tags
    for part in range(width):
        items[part], sizes = vectors + parts[part], 0
        tags = tags_in(items[part], lanes)
        keys.kinds |= kinds_at(part, tags)
        if tags & ~(1 << NONE) == 1 << TEXT:  # the word of a None is 0
            for lane in range(picks.lanes[0], lanes):
                sizes += items[part].words[lane]
        elif tags & 1 << TEXT:
            for lane in range(picks.lanes[0], lanes):
                sizes += items[part].words[lane] if items[part].tags[lane] == TEXT else 0
        if tags & ~ITEM_TAGS or sizes > MAX_KEY_BYTES >> 8:
            picks.count = leading_items(items[part], picks, MAX_KEY_BYTES >> 8)
        room += sizes
    reserve(&keys.arena, keys.arena.size + room)
    cdef char* arena = keys.arena.data
    cdef char* start = arena + keys.arena.size
    cdef char* free
    for at in range(picks.count):
        memcpy(start, &head, 2)
        free, lane = start + 2, picks.lanes[at]
        for part in range(width):
            free = pack_lane(free, items[part], lane)
        size = free - start
        if size < 16:
            set_short(cells + at, start, size, PACKED)
        else:
            cells[at], start = Cell(start - arena, <uint64_t>LONG_PACKED << 56 | size), free
    keys.arena.size = start - arena
    return picks.count
