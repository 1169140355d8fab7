// A product's use of Svix's Go SDK. The endpoint refuses once, then echoes its request.
package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	svix "github.com/svix/svix-webhooks/go"
	"github.com/svix/svix-webhooks/go/models"
	"github.com/svix/svix-webhooks/go/utils"
)

func must[T any](value T, err error) T {
	check(err == nil, err)
	return value
}

func check(holds bool, what any) {
	if !holds {
		panic(what)
	}
}

func main() {
	ctx, hook, uid, name, eventId := context.Background(), os.Args[3], os.Args[4], "main", "order.1"
	client := must(svix.New(os.Args[2], &svix.SvixOptions{ServerUrl: must(url.Parse(os.Args[1]))}))
	since := time.Now().Add(-time.Minute)

	app := must(client.Application.GetOrCreate(ctx, models.ApplicationIn{Name: "Acme", Uid: &uid}, nil))
	must(client.EventType.Create(ctx, models.EventTypeIn{Name: uid, Description: "Paid"}, nil))
	must(client.Endpoint.Create(ctx, uid, models.EndpointIn{Url: hook, Uid: &name, FilterTypes: []string{uid}, Channels: []string{"eu"}}, nil))
	endpoint := must(client.Endpoint.Patch(ctx, uid, name, models.EndpointPatch{Channels: utils.NewNullable[[]string](nil)}))
	check(endpoint.Channels == nil && endpoint.FilterTypes[0] == uid, endpoint)

	message := must(client.Message.Create(ctx, app.Id, models.MessageIn{EventType: uid, EventId: &eventId, Payload: map[string]any{"note": "café"}}, nil))
	succeeded := models.MESSAGESTATUS_SUCCESS
	var attempts []models.MessageAttemptOut
	for ; len(attempts) == 0; time.Sleep(50 * time.Millisecond) {
		attempts = must(client.MessageAttempt.ListByMsg(ctx, uid, eventId, &svix.MessageAttemptListByMsgOptions{Status: &succeeded})).Data
	}
	echo := strings.Split(attempts[0].Response, "|")
	headers := http.Header{"Svix-Id": {echo[0]}, "Svix-Timestamp": {echo[1]}, "Svix-Signature": {echo[2]}}
	webhook := must(svix.NewWebhook(must(client.Endpoint.GetSecret(ctx, uid, name)).Key))
	check(webhook.Verify([]byte(echo[3]), headers) == nil && webhook.Verify([]byte("{}"), headers) != nil, echo)

	listed := must(client.Message.List(ctx, uid, &svix.MessageListOptions{After: &since, EventTypes: &[]string{uid, "other"}}))
	check(listed.Done && listed.Data[0].Payload["note"] == "café", listed)
	check(len(must(client.MessageAttempt.ListAttemptedDestinations(ctx, uid, message.Id, nil)).Data) == 1, "destinations")
	check(must(client.Endpoint.GetStats(ctx, uid, name, nil)).Success == 1, "stats")
	must(client.MessageAttempt.Resend(ctx, uid, message.Id, name, nil))
	must(client.Endpoint.Recover(ctx, uid, name, models.RecoverIn{Since: since}, nil))
	must(client.Authentication.AppPortalAccess(ctx, uid, models.AppPortalAccessIn{}, nil))
	check(client.Application.Delete(ctx, uid) == nil, "delete")
	_, err := client.Application.Get(ctx, app.Id)
	var refusal *svix.Error
	check(errors.As(err, &refusal) && refusal.Status() == 404, err)
	fmt.Println("Toured")
}
