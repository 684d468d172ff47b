package sharedlist

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

func key(name string) types.NamespacedName { return types.NamespacedName{Namespace: "ns", Name: name} }

// A list that was already running may predate the newcomer's last dependent.
func TestListInFlightDoesNotAnswerForANewcomer(t *testing.T) {
	began, finish := make(chan struct{}), make(chan struct{})
	lists := 0
	l := &Lister[string]{Now: time.Now, List: func(_ context.Context, _ string, found *Found[string]) error {
		if lists++; lists == 1 {
			close(began)
			<-finish
		} else {
			found.Add(nil, "child", []types.NamespacedName{key("newcomer")})
		}
		return nil
	}}
	var first sync.WaitGroup
	first.Add(1)
	go func() {
		defer first.Done()
		_, _, _ = l.Ask(context.Background(), "ns", key("first"), "")
	}()
	<-began

	cancelled, cancel := context.WithCancel(context.Background())
	cancel()
	if _, _, err := l.Ask(cancelled, "ns", key("newcomer"), ""); !errors.Is(err, context.Canceled) {
		t.Errorf("a waiter whose context ended got %v", err)
	}
	close(finish)
	first.Wait()
	if children, _, err := l.Ask(context.Background(), "ns", key("newcomer"), ""); err != nil || len(children) != 1 {
		t.Errorf("got %v, %v; want the child", children, err)
	}
}

func TestAnswerIsGivenOnlyToTheQuestionThatWasAsked(t *testing.T) {
	now, lists := time.Now(), 0
	l := &Lister[int]{Now: func() time.Time { return now }, List: func(_ context.Context, _ string, found *Found[int]) error {
		lists++
		now = now.Add(100 * time.Millisecond)
		for range 101 {
			found.Add(nil, lists, []types.NamespacedName{key("same"), key("changed"), key("forgotten")})
		}
		return nil
	}}
	// ask returns the number of the list that answered, or 0 for a pause.
	ask := func(name, state string) int {
		answer, pause, err := l.Ask(context.Background(), "ns", key(name), state)
		if err != nil {
			t.Fatal(err)
		}
		if pause > 0 {
			return 0
		}
		return append(answer, lists)[0]
	}
	got := []int{ask("first", ""), ask("same", "a"), ask("changed", "a"), ask("forgotten", "a")}
	now = now.Add(time.Second)
	got = append(got, ask("second", ""))
	l.Forget("ns", key("forgotten"))
	got = append(got, ask("same", "a"), ask("same", "a"), ask("changed", "b"), ask("forgotten", "a"))
	if want := []int{1, 0, 0, 0, 2, 2, 0, 0, 0}; !slices.Equal(got, want) {
		t.Errorf("answered by lists %v, want %v", got, want)
	}
}
