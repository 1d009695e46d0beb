# Collect, Largest and exact quantiles, whose states are lists. Largest(by=) has two items for each entry.

cdef enum:
    FEW_ITEMS = 16


cdef inline int make_item_room(Items* items, size_t needed, size_t most) except -1 nogil:
    if needed <= items.capacity:
        return 0
    cdef size_t capacity = (4 if items.capacity < 64 else 2) * <size_t>items.capacity  # moving is slow
    capacity = max(min(max(capacity, <size_t>4), most), needed)
    cdef int64_t* words = <int64_t*>realloc(items.words, 9 * capacity) if needed <= MOST_ITEMS else NULL
    if words == NULL:
        out_of_memory()
    memmove(words + capacity, words + items.capacity, items.count)
    items.words, items.capacity = words, capacity
    return 0


cdef inline int insert_item(Items* items, size_t at, Lane value) except -1 nogil:
    """There is room for it."""
    cdef int64_t word = copied_text(value) if value.tag == TEXT else value.word
    if at < items.count:
        memmove(items.words + at + 1, items.words + at, 8 * (items.count - at))
        memmove(item_tags(items) + at + 1, item_tags(items) + at, items.count - at)
    items.words[at], item_tags(items)[at] = word, value.tag
    items.count += 1
    items.had_text |= value.tag == TEXT
    return 0


cdef inline void prefetch_end(const Items* items) noexcept nogil:
    if items.count:
        sc_prefetch(items.words + items.count - 1)
        sc_prefetch(item_tags(items) + items.count - 1)


cdef inline bint is_nan(Lane value) noexcept nogil:
    return value.tag == FLOAT and isnan(sc_real(value.word))


cdef inline bint precedes(int tag, int64_t word, int64_t other) noexcept nogil:
    return sc_real(word) < sc_real(other) if tag == FLOAT else word < other


cdef inline bint is_below(Lane value, const Items* items, size_t at) noexcept nogil:
    """Whether a number is plainly less than an item."""
    cdef bint is_comparable = value.tag == item_tags(items)[at] and value.tag in (INT, FLOAT)
    return is_comparable and precedes(value.tag, value.word, items.words[at])


cdef inline bint are_plain(const Items* items, int tag) noexcept nogil:
    """Whether these are a few numbers of this type, in descending order, with no NaN at the front."""
    cdef size_t at
    if items.count > FEW_ITEMS or tag not in (INT, FLOAT):
        return False
    for at in range(items.count):
        if item_tags(items)[at] != tag:
            return False
    return items.count == 0 or not is_nan(item_lane(items, 0))


cdef inline int offer_plain(Items* items, Lane value, size_t keep) except -1 nogil:
    """As `ListStates.offer`, for plain items and one more of their kind."""
    cdef size_t at = items.count
    if at < keep:
        make_item_room(items, at + 1, keep)
        item_tags(items)[at], items.count = value.tag, at + 1
    while at and precedes(value.tag, items.words[at - 1], value.word):
        if at < keep:
            items.words[at] = items.words[at - 1]
        at -= 1
    if at < keep:
        items.words[at] = value.word
    return 0


cdef inline int rank_order(Lane a, Lane b) noexcept nogil:
    """As `order_of`, with NaN above every number; 0 where only Python can tell."""
    cdef int order = order_of(a, b)
    if order == IS_UNORDERED:
        return order_of_words(is_nan(a), is_nan(b))
    return 0 if order == IS_UNLIKE else order


cdef inline int tie_order(Lane a, Lane b) noexcept nogil:
    """As `tie_order` of core/folds.py; 0 where only Python can tell."""
    return IS_EQUAL if a.tag == NONE and b.tag == NONE else rank_order(a, b)


cdef inline int64_t below_first(int64_t* words, int64_t count, int64_t bound, bint or_equal) noexcept nogil:
    """Move the words that are below `bound` to the front, and count them. No branch depends on a word."""
    cdef int64_t at, word, below = 0
    for at in range(count):
        word = words[at]
        words[at] = words[below]
        words[below] = word
        below += word <= bound if or_equal else word < bound
    return below


cdef int64_t nth_word(int64_t* words, int64_t count, int64_t rank) noexcept nogil:
    """Quickselect, which reorders the words. Its pivots are seeded, so no input is slow for it."""
    cdef int64_t pivot, below
    cdef uint64_t chance = SEED_LOW
    while True:
        chance = mix(chance + 1)
        pivot = words[(chance >> 32) * <uint64_t>count >> 32]
        below = below_first(words, count, pivot, False)
        if rank < below:
            count = below
            continue
        if below == 0:  # the pivot is the least, so only those that equal it can be set aside
            below = below_first(words, count, pivot, True)
            if rank < below:
                return pivot
        words, count, rank = words + below, count - below, rank - below


cdef inline int64_t sortable(int64_t word) noexcept nogil:
    """The word of a float, changed so that it sorts as the float does. This is its own inverse."""
    return word ^ <int64_t>(<uint64_t>(word >> 63) >> 1)


cdef bint select_ranks(
    const Items* items, Ints ranks, Py_ssize_t first, Py_ssize_t width, Ints scratch, Values found
) except -1 nogil:
    """The items at `width` ranks from `first` on. False unless all are integers, or all plain floats."""
    cdef Py_ssize_t at, count = items.count
    cdef int tag = item_tags(items)[0] if count else NONE
    cdef bint has_odd = False  # a NaN; or -0.0, which a sort leaves in its place among zeros
    cdef int64_t word
    if count and (tag not in (INT, FLOAT) or memcmp(item_tags(items), item_tags(items) + 1, count - 1)):
        return False
    reserve(&scratch.buffer, 8 * count)
    cdef int64_t* words = scratch.items()
    for at in range(count):
        word = items.words[at]
        has_odd |= tag == FLOAT and (isnan(sc_real(word)) or word == INT64_MIN)
        words[at] = sortable(word) if tag == FLOAT else word
    for at in range(first, first + width):
        word = nth_word(words, count, ranks.items()[at]) if count else 0
        found.put_lane(at, lane(tag, sortable(word) if tag == FLOAT else word))
    return not has_odd


@cython.final
cdef class ListStates(ItemStates):
    cdef size_t stride  # items for each entry

    def __cinit__(self, kernel):
        self.stride, self.item_bytes = 2 if kernel.pair_names else 1, 9

    cdef object state_of(self, const Items* items):
        if self.stride == 1:
            return [object_of(item_lane(items, at)) for at in range(items.count)]
        return [
            (object_of(item_lane(items, at)), object_of(item_lane(items, at + 1)))
            for at in range(0, items.count, 2)
        ]

    cdef inline int outranks(self, Lane by, Lane value, const Items* items, size_t entry) noexcept nogil:
        """Whether a value goes before an entry of Largest; -1 where only Python can tell."""
        cdef int order = rank_order(by, item_lane(items, entry * self.stride))
        if order == IS_EQUAL and self.stride == 2:
            order = tie_order(item_lane(items, 2 * entry + 1), value)
        return order == IS_GREATER if order else -1

    cdef bint offer(self, Items* items, Lane by, Lane value) except -1 nogil:
        cdef size_t low = 0, high = items.count // self.stride, middle
        cdef bint is_full = high == <size_t>self.keep
        cdef int outranks
        while low < high:
            middle = high - 1 if high == <size_t>self.keep else (low + high) // 2  # most lose to the last
            outranks = self.outranks(by, value, items, middle)
            if outranks < 0:
                return False
            low, high = (low, middle) if outranks else (middle + 1, high)
        if low == <size_t>self.keep:
            return True
        if is_full:
            free_texts(items, items.count - self.stride, items.count)
            items.count -= self.stride
        make_item_room(items, items.count + self.stride, self.stride * <size_t>self.keep)
        insert_item(items, low * self.stride, by)
        if self.stride == 2:
            insert_item(items, 2 * low + 1, value)
        return True

    cdef Py_ssize_t fold_unboxed(self, const BlockPart* part, Py_ssize_t start) except -1 nogil:
        cdef BlockPart local = part[0]
        cdef Py_ssize_t at, ahead = local.count - LOOKAHEAD if self.length >= CACHED_KEYS // 64 else 0
        cdef Items* rows = self.items(0)
        cdef Items* items
        cdef Lane value, second = lane(NONE, 0)
        cdef size_t stride = self.stride, full = stride * <size_t>self.keep
        cdef int kind = self.kind
        for at in range(start, local.count):
            if at < ahead:
                sc_prefetch(rows + local.rows[at + LOOKAHEAD])
                prefetch_end(rows + local.rows[at + LOOKAHEAD // 2])
            items, value = rows + local.rows[at], part_lane(&local.first, at)
            if value.tag == NONE and kind != COLLECT:
                continue
            if stride == 2:
                second = part_lane(&local.second, at)
            if items.is_boxed or not is_item(value.tag) or not is_item(second.tag):
                return at
            if kind != LARGEST:
                make_item_room(items, items.count + <size_t>1, MOST_ITEMS)
                insert_item(items, items.count, value)
            elif full and items.count == full and is_below(value, items, full - stride):
                pass
            elif stride == 1 and are_plain(items, value.tag) and not is_nan(value):
                offer_plain(items, value, full)
            elif not self.offer(items, value, second):
                return at
        return local.count

    cdef bint merge_items(self, Items* items, const Items* incoming) except -1 nogil:
        cdef size_t at
        cdef Items merged = Items(NULL, 0, 0, False, False)
        if self.kind != LARGEST or items.count == 0:
            make_item_room(items, <size_t>items.count + incoming.count, 0 if items.count == 0 else MOST_ITEMS)
            if incoming.count and not incoming.had_text:
                memcpy(items.words + items.count, incoming.words, 8 * <size_t>incoming.count)
                memcpy(item_tags(items) + items.count, item_tags(incoming), incoming.count)
                items.count += incoming.count
                return True
            for at in range(incoming.count):
                insert_item(items, items.count, item_lane(incoming, at))
            return True
        if self.stride == 1 and are_plain(items, item_tags(items)[0]):
            if are_plain(incoming, item_tags(items)[0]):
                for at in range(incoming.count):
                    offer_plain(items, item_lane(incoming, at), self.keep)
                return True
        if not self.interleave(&merged, items, incoming):
            self.clear(&merged)
            return False
        self.clear(items)
        items[0] = merged
        return True

    cdef bint interleave(self, Items* merged, const Items* left, const Items* right) except -1 nogil:
        cdef size_t total = min(<size_t>left.count + right.count, self.stride * <size_t>self.keep)
        cdef size_t left_at = 0, right_at = 0, last = self.stride - 1, part
        cdef int takes_right
        make_item_room(merged, total, 0)
        while merged.count < total:
            takes_right = left_at >= left.count
            if not takes_right and right_at < right.count:
                takes_right = self.outranks(
                    item_lane(right, right_at), item_lane(right, right_at + last), left,
                    left_at // self.stride
                )
            if takes_right < 0:
                return False
            for part in range(self.stride):
                insert_item(
                    merged, merged.count,
                    item_lane(right, right_at + part) if takes_right else item_lane(left, left_at + part),
                )
            left_at, right_at = (
                left_at + self.stride * (1 - takes_right), right_at + self.stride * takes_right
            )
        return True

    cdef object finish_items(self):
        if self.kind == EXACT_QUANTILE:
            return self.quantiles()
        is_plain = self.kind == LARGEST or self.last_step is None
        return self.as_lists(self.stride, list) if is_plain else None

    cdef object quantiles(self):
        cdef Ints ranks = new_ints(0), scratch = new_ints(0)
        cdef Py_ssize_t row, count
        sample, known = self.kernel.ranks(1), {}
        cdef Py_ssize_t width = len(sample) if type(sample) is list else 1
        for row in range(self.length):
            count = self.items(row).count
            if count == 0 and type(sample) is list:
                return None
            if count not in known:
                known[count] = self.kernel.ranks(max(count, 1))
            for rank in known[count] if type(sample) is list else [known[count]]:
                check_range(rank, rank + 1, max(count, 1))
                ranks.append(rank)
        check_range(ranks.length, width * self.length, ranks.length)
        cdef Values found = new_values(ranks.length)
        row = 0
        with nogil:
            while row < self.length:
                if not select_ranks(self.items(row), ranks, row * width, width, scratch, found):
                    break
                row += 1
        if row < self.length:
            return None
        return Lists(Ints.of([width] * self.length), found) if type(sample) is list else found
