/* ucx_cm server|client ADDRESS PORT: connects UCX endpoints by socket address; checks an echo. */
#include <arpa/inet.h>
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucp/api/ucp.h>

static char message[1 << 20], echo[sizeof(message)];
static ucp_worker_h worker;
static ucp_conn_request_h incoming;
static int peer_left;

static void check(ucs_status_t status, const char *what)
{
	if (status != UCS_OK)
		errx(1, "%s: %s", what, ucs_status_string(status));
}

static void complete(ucs_status_ptr_t request, const char *what)
{
	if (!UCS_PTR_IS_PTR(request)) {
		check(UCS_PTR_STATUS(request), what);
		return;
	}
	while (ucp_request_check_status(request) == UCS_INPROGRESS)
		ucp_worker_progress(worker);
	check(ucp_request_check_status(request), what);
	ucp_request_free(request);
}

static void on_request(ucp_conn_request_h request, void *unused)
{
	incoming = request;
}

static void on_close(void *unused, ucp_ep_h endpoint, ucs_status_t status)
{
	peer_left = 1;
}

static ucp_ep_h open_endpoint(ucp_ep_params_t params)
{
	ucp_ep_h endpoint;

	params.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLER | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE;
	params.err_mode = UCP_ERR_HANDLING_MODE_PEER;
	params.err_handler.cb = on_close;
	check(ucp_ep_create(worker, &params, &endpoint), "endpoint");
	return endpoint;
}

static const ucp_request_param_t plain;

static void serve(ucs_sock_addr_t address)
{
	ucp_listener_params_t params = {
		.field_mask =
			UCP_LISTENER_PARAM_FIELD_SOCK_ADDR | UCP_LISTENER_PARAM_FIELD_CONN_HANDLER,
		.sockaddr = address,
		.conn_handler.cb = on_request,
	};
	ucp_listener_h listener;
	ucp_ep_h endpoint;

	check(ucp_listener_create(worker, &params, &listener), "listen");
	while (!incoming)
		ucp_worker_progress(worker);
	endpoint = open_endpoint((ucp_ep_params_t){ .field_mask = UCP_EP_PARAM_FIELD_CONN_REQUEST,
						    .conn_request = incoming });
	complete(ucp_tag_recv_nbx(worker, echo, sizeof(echo), 0, 0, &plain), "receive");
	complete(ucp_tag_send_nbx(endpoint, echo, sizeof(echo), 0, &plain), "send");
	while (!peer_left)
		ucp_worker_progress(worker);
	ucp_listener_destroy(listener);
}

static void call(ucs_sock_addr_t address)
{
	ucp_ep_h endpoint = open_endpoint((ucp_ep_params_t){
		.field_mask = UCP_EP_PARAM_FIELD_FLAGS | UCP_EP_PARAM_FIELD_SOCK_ADDR,
		.flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER,
		.sockaddr = address });

	for (size_t i = 0; i < sizeof(message); i++)
		message[i] = (char)(i % 251);
	complete(ucp_tag_send_nbx(endpoint, message, sizeof(message), 0, &plain), "send");
	complete(ucp_tag_recv_nbx(worker, echo, sizeof(echo), 0, 0, &plain), "receive");
	complete(ucp_ep_close_nbx(endpoint, &plain), "close");
	if (memcmp(message, echo, sizeof(echo)) != 0)
		errx(1, "the echo is wrong");
	puts("the echo is right");
}

int main(int argc, char **argv)
{
	ucp_params_t params = { .field_mask = UCP_PARAM_FIELD_FEATURES,
				.features = UCP_FEATURE_TAG };
	struct sockaddr_in in = { .sin_family = AF_INET };
	ucs_sock_addr_t address = { (struct sockaddr *)&in, sizeof(in) };
	ucp_context_h context;

	if (argc != 4 || inet_pton(AF_INET, argv[2], &in.sin_addr) != 1)
		errx(2, "usage: ucx_cm server|client ADDRESS PORT");
	in.sin_port = htons(strtol(argv[3], NULL, 10));
	check(ucp_init(&params, NULL, &context), "init");
	check(ucp_worker_create(context, &(ucp_worker_params_t){ 0 }, &worker), "worker");
	(strcmp(argv[1], "server") == 0 ? serve : call)(address);
	ucp_worker_destroy(worker);
	ucp_cleanup(context);
	return 0;
}
