package finalizer

import (
	"maps"
	"slices"
	"time"
)

// A fate is what a terminating parent does about one child.
type fate int

const (
	fateDelete   fate = iota // It is to be deleted.
	fateShared               // It is to be deleted or handed over, and has other owners.
	fateDenied               // The server refused that.
	fateOutdated             // A newer version has to be judged first.
	fateGoing                // It is terminating.
	fateKept                 // The policy leaves it to someone else.
	fateMoved                // It was admitted under this parent, and no longer names it.
	fateStranded             // It names this parent, and was admitted under an earlier one of that name.
	fates
)

func (f fate) needsRequest() bool { return f == fateDelete || f == fateShared || f == fateDenied }

// A roll sorts one terminating parent's children by fate and name, and is kept
// up to date child by child, so that a wake need not go through them all.
// add and remove do nothing to a nil roll.
type roll struct {
	parent ref
	judge  func(child member, parent ref) fate
	byFate [fates][]*member

	denial     error // The latest.
	probe, all retry // When to try one denied child again, and when every one.
	lastProbed ref
}

func byName(a, b *member) int { return compareRefs(a.ref, b.ref) }

func newRoll(parent ref, judge func(member, ref) fate, members map[*member]struct{}) *roll {
	r := &roll{parent: parent, judge: judge}
	for _, m := range slices.SortedFunc(maps.Keys(members), byName) {
		r.add(m)
	}
	return r
}

func (r *roll) find(m *member) (list *[]*member, at int, found bool) {
	if r == nil || !m.blocks(r.parent) {
		return nil, 0, false
	}
	list = &r.byFate[r.judge(*m, r.parent)]
	at, found = slices.BinarySearchFunc(*list, m, byName)
	return list, at, found
}

func (r *roll) add(m *member) {
	if list, at, found := r.find(m); list != nil && !found {
		*list = slices.Insert(*list, at, m)
	}
}

func (r *roll) remove(m *member) {
	if list, at, found := r.find(m); found {
		*list = slices.Delete(*list, at, at+1)
	}
}

// A tally is a roll in brief.
type tally struct {
	total    int
	count    [fates]int
	first    [fates]ref
	blockers []ref
	denial   error // Nil unless a denied child remains.
	retryDue bool
}

func (r *roll) tally(now time.Time) (t tally) {
	for fate, list := range r.byFate {
		t.total, t.count[fate] = t.total+len(list), len(list)
		for _, m := range list[:min(len(list), maxBlockers)] {
			t.first[fate] = list[0].ref
			t.blockers = append(t.blockers, m.ref)
		}
	}
	slices.SortFunc(t.blockers, compareRefs)
	t.blockers = t.blockers[:min(len(t.blockers), maxBlockers)]
	if t.count[fateDenied] > 0 {
		t.denial, t.retryDue = r.denial, r.probe.due(now) || r.all.due(now)
	}
	return t
}

// next returns a child to send a request for. A denial usually has one cause, such
// as a missing verb, so one denied child at a time finds out whether that is mended.
func (r *roll) next(now time.Time, withShared bool) (member, bool) {
	if len(r.byFate[fateDenied]) > 0 && r.all.due(now) {
		r.all.putOff(now, firstFullRetry, lastFullRetry)
		r.forgive()
	}
	if list := r.byFate[fateDelete]; len(list) > 0 {
		return *list[0], true
	}
	if list := r.byFate[fateShared]; len(list) > 0 && withShared {
		return *list[0], true
	}
	denied := r.byFate[fateDenied]
	if len(denied) == 0 || !r.probe.due(now) {
		return member{}, false
	}
	at, found := slices.BinarySearchFunc(denied, &member{ref: r.lastProbed}, byName)
	if found {
		at++
	}
	child := *denied[at%len(denied)]
	r.lastProbed = child.ref
	return child, true
}

// forgive gives every denied child another try.
func (r *roll) forgive() {
	denied := r.byFate[fateDenied]
	r.byFate[fateDenied] = nil
	for _, m := range denied {
		m.deniedTo = slices.DeleteFunc(slices.Clone(m.deniedTo), func(parent ref) bool { return parent == r.parent })
		r.add(m)
	}
}

const (
	firstProbe, lastProbe         = 10 * time.Millisecond, pollInterval
	firstFullRetry, lastFullRetry = 2 * time.Minute, 16 * time.Minute
)

func (r *roll) noteDenial(now time.Time, err error) {
	r.denial = err
	if r.probe.due(now) {
		r.probe.putOff(now, firstProbe, lastProbe)
	}
	if r.all == (retry{}) {
		r.all.putOff(now, firstFullRetry, lastFullRetry)
	}
}

// A retry is a time that is put off for twice as long each time.
type retry struct {
	at    time.Time
	delay time.Duration
}

func (r retry) due(now time.Time) bool { return !now.Before(r.at) }

func (r *retry) putOff(now time.Time, least, most time.Duration) {
	r.delay = min(max(2*r.delay, least), most)
	r.at = now.Add(r.delay)
}
