// Each of these searches runs on one goroutine, so the race detector would only
// make it several times slower.
//go:build !race || lint

package finalizertest_test

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/types"

	"github.com/safereconcile/safereconcile/finalizer"
	"github.com/safereconcile/safereconcile/finalizer/finalizertest"
)

var (
	numberedLine = regexp.MustCompile(`(?m)^ *\d+\. `)
	replayCode   = regexp.MustCompile(`\nTo run only this story.*WithReplay\("(.*)"\)\.$`)
)

func TestPlantedBugsAreCaught(t *testing.T) {
	const drains, noDisk = "everything drains", "no disk is left"
	for _, tc := range []struct {
		bug
		rule    string
		tells   string
		objects int  // How many the story needs.
		random  bool // No single failure shows the bug.
	}{
		{failsIfAlreadyDeleted, drains, `step "delete-disk": no such disk`, 1, false},
		{duplicatesOnRetry, noDisk, `-2"`, 1, false},
		{swallowsError, noDisk, "FAILURE injected at delete disk, before it takes effect", 1, false},
		{needsWhatLaterRemoves, drains, `step "detach": no such disk`, 1, false},
		{releaseCountsTwice, "every share is returned once", ": -1", 2, false},
		{waitsForEver, drains, "is waiting: the disk does not show as detached", 1, false},
		{forgetsToWait, "children go before their parents", "lost its finalizer while its child Volume ns/v", 2, false},
		{forgetsToAdmit, "children are admitted by their parents", "give its finalizer the Admit or Release", 2, false},
		{waitsTooLate, "the cloud is never misused", "deleted a disk that is in use", 2, false},
		{failsIfAlreadyCreated, "every object gets provisioned", "the disk already exists", 1, false},
		{cleansUpByStatus, noDisk, "[meanwhile Volume ns/v0 is deleted]", 1, false},
		{remembersInMemory, noDisk, "the controller restarts", 1, false},
		{panicsIfUnprovisioned, "nothing panics", "panic in fixture_test.go:", 1, false},
		{confusesNewObject, noDisk, "is created again", 1, true},
		{dropsOtherFinalizers, "other owners' finalizers survive", "another controller adds its finalizer", 1, true},
		{trustsCachedStatus, "the cloud is never misused", "from a stale cache", 1, true},
	} {
		t.Run(string(tc.bug), func(t *testing.T) {
			t.Parallel()
			buggy := setup(tc.bug, finalizer.DeleteOwned, tree(3))
			if err := finalizertest.Explore(buggy, finalizertest.WithSeeds(0)); (err == nil) != tc.random {
				t.Errorf("with no random runs: %v", err)
			}
			err := finalizertest.Explore(buggy)
			if err == nil {
				t.Fatal("the bug was missed")
			}
			story := err.Error()
			t.Log(story)
			if !strings.Contains(story, "BROKEN: "+tc.rule+"\n") || !strings.Contains(story, tc.tells) {
				t.Errorf("want the rule %q and the words %q", tc.rule, tc.tells)
			}
			if lines := len(numberedLine.FindAllString(story, -1)); lines > 15 {
				t.Errorf("the story has %d lines", lines)
			}
			if objects := strings.Count(story, " is created\n"); objects != tc.objects {
				t.Errorf("the story has %d objects, want %d", objects, tc.objects)
			}

			code := replayCode.FindStringSubmatch(story)
			if code == nil {
				t.Fatal("the story has no code")
			}
			runs := 0
			replayed := finalizertest.Explore(func(w *finalizertest.World) { runs++; buggy(w) }, finalizertest.WithReplay(code[1]))
			if fmt.Sprint(replayed)+code[0] != story || runs != 1 {
				t.Errorf("%d runs replayed it as: %v", runs, replayed)
			}
			if err := finalizertest.Explore(setup(none, finalizer.DeleteOwned, tree(3)), finalizertest.WithReplay(code[1])); err != nil {
				t.Errorf("the same story breaks correct code: %v", err)
			}
		})
	}
}

func TestCorrectCodePasses(t *testing.T) {
	for name, tc := range map[string]struct {
		policy finalizer.Policy
		seeds  int
	}{
		"DeleteOwned": {finalizer.DeleteOwned, 1000}, "Block": {finalizer.Block, 200}, "DeleteAll": {finalizer.DeleteAll, 200},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			runs, correct := 0, setup(none, tc.policy, tree(3))
			err := finalizertest.Explore(func(w *finalizertest.World) { runs++; correct(w) }, finalizertest.WithSeeds(tc.seeds))
			if err != nil || runs <= tc.seeds {
				t.Fatalf("after %d runs: %v", runs, err)
			}
		})
	}
}

func BenchmarkExploreTenObjects(b *testing.B) {
	volumes := tree(10)
	oneStep := func(w *finalizertest.World) {
		disks := map[types.UID]bool{}
		kind := finalizertest.NewKind(w, volumeKind, volumes...)
		w.OnStart(func() error {
			relation := finalizer.Relate(kind.Store(), kind.Store(), volumeLink(finalizer.DeleteOwned))
			fin, err := finalizer.New(cleanup, kind.Store(), relation.WaitForChildren(), relation.Admit(),
				finalizer.Step("delete-disk", func(_ context.Context, v *volume) error {
					return w.Call("delete disk", func() error { delete(disks, v.UID); return nil })
				}))
			kind.Control(fin, func(_ context.Context, v *volume) error {
				return w.Call("create disk", func() error { disks[v.UID] = true; return nil })
			}, relation.Handler)
			return err
		})
		finalizertest.Invariant(w, "no disk is left", nil, func() map[types.UID]bool { return disks })
	}
	for name, correct := range map[string]func(*finalizertest.World){
		"one step": oneStep, "three steps and a wait": setup(none, finalizer.DeleteOwned, volumes),
	} {
		b.Run(name, func(b *testing.B) {
			runs := 0
			for range b.N {
				if err := finalizertest.Explore(func(w *finalizertest.World) { runs++; correct(w) }); err != nil {
					b.Fatal(err)
				}
			}
			b.ReportMetric(float64(runs)/float64(b.N), "runs/op")
		})
	}
}
