//! A2A 1.0. The official crates speak both bindings, and call this one handler.
//!
//! Their default handler is not used, since it runs a task in the process that took its message.

pub(crate) mod card;
mod incoming;
mod listing;
mod outgoing;
mod stream;

use std::sync::Arc;

use a2a::{
    A2AError, AgentCard, CancelTaskRequest, DeleteTaskPushNotificationConfigRequest, GetExtendedAgentCardRequest,
    GetTaskPushNotificationConfigRequest, GetTaskRequest, ListTaskPushNotificationConfigsRequest,
    ListTaskPushNotificationConfigsResponse, ListTasksRequest, ListTasksResponse, SendMessageRequest,
    SendMessageResponse, SubscribeToTaskRequest, TaskPushNotificationConfig, error_code,
};
use a2a_server::{RequestHandler, ServiceParams};
use async_trait::async_trait;

use crate::{
    account::Account,
    error::Error,
    task::{State, Task},
    task_api::{TaskApi, not_asking},
    tokens::Tokens,
};

pub(crate) struct Handler {
    api: Arc<TaskApi>,
    tokens: Arc<Tokens>,
}

impl Handler {
    pub(crate) fn new(api: Arc<TaskApi>, tokens: Arc<Tokens>) -> Self {
        Self { api, tokens }
    }

    /// The token alone says who calls. A request may also name its tenant, but no other.
    fn caller(&self, headers: &ServiceParams, named: Option<&str>) -> Result<&Arc<Account>, A2AError> {
        let account = header(headers, "authorization").and_then(|value| self.tokens.owner(value));
        account
            .filter(|account| named.is_none_or(|name| name.is_empty() || name == account.name().as_str()))
            .ok_or_else(|| A2AError::invalid_params("`tenant` is not the one that the token belongs to"))
    }

    /// Stores a message, as a new task or as an answer, and gives the task.
    async fn receive(&self, account: &Arc<Account>, request: SendMessageRequest) -> Result<Task, A2AError> {
        let SendMessageRequest { message, configuration, metadata, .. } = request;
        if configuration.is_some_and(|it| it.task_push_notification_config.is_some()) {
            return Err(A2AError::push_notification_not_supported());
        }
        incoming::check(&message)?;
        let api = self.api.clone();
        let account = account.clone();
        let Some(id) = &message.task_id else {
            let reading = tokio::task::spawn_blocking(|| incoming::submission(message, metadata));
            let submission = reading.await.map_err(|error| A2AError::internal(error.to_string()))??;
            return run_detached(async move { api.submit(&account, submission).await }).await;
        };
        let task = api.find(&account, id).await?;
        if message.context_id.as_ref().is_some_and(|context| *context != task.context) {
            return Err(A2AError::invalid_params("`contextId` is not that of the task"));
        }
        match incoming::answer(message) {
            Ok(answer) => run_detached(async move { api.answer(task, answer).await }).await,
            Err(unreadable) if task.state == State::InputRequired => Err(unreadable),
            Err(_) => Err(not_asking(&task).into()),
        }
    }
}

#[async_trait]
impl RequestHandler for Handler {
    async fn send_message(
        &self,
        headers: &ServiceParams,
        request: SendMessageRequest,
    ) -> Result<SendMessageResponse, A2AError> {
        let account = self.caller(headers, request.tenant.as_deref())?;
        let configuration = request.configuration.as_ref();
        let history_length = history_length(configuration.and_then(|it| it.history_length))?;
        let waits = configuration.and_then(|it| it.return_immediately) != Some(true);
        let mut task = self.receive(account, request).await?;
        if waits {
            task = self.api.until_at_rest(task).await?;
        }
        Ok(SendMessageResponse::Task(outgoing::task(&task, history_length)))
    }

    async fn send_streaming_message(
        &self,
        headers: &ServiceParams,
        request: SendMessageRequest,
    ) -> Result<stream::Responses, A2AError> {
        let account = self.caller(headers, request.tenant.as_deref())?;
        let history_length = history_length(request.configuration.as_ref().and_then(|it| it.history_length))?;
        let task = self.receive(account, request).await?;
        Ok(stream::follow(&self.api, account, task, history_length))
    }

    async fn get_task(&self, headers: &ServiceParams, request: GetTaskRequest) -> Result<a2a::Task, A2AError> {
        let task = self.api.find(self.caller(headers, request.tenant.as_deref())?, &request.id).await?;
        Ok(outgoing::task(&task, history_length(request.history_length)?))
    }

    async fn list_tasks(
        &self,
        headers: &ServiceParams,
        request: ListTasksRequest,
    ) -> Result<ListTasksResponse, A2AError> {
        let account = self.caller(headers, request.tenant.as_deref())?;
        let history_length = history_length(request.history_length)?;
        listing::list(self.api.service().tasks(), account, request, history_length).await
    }

    async fn cancel_task(&self, headers: &ServiceParams, request: CancelTaskRequest) -> Result<a2a::Task, A2AError> {
        let task = self.api.find(self.caller(headers, request.tenant.as_deref())?, &request.id).await?;
        let api = self.api.clone();
        let task = run_detached(async move { api.cancel(task).await }).await?;
        if task.state.has_ended() && task.state != State::Canceled {
            let why = format!("task {} has already ended as {}", task.run, task.state.name());
            return Err(A2AError::new(error_code::TASK_NOT_CANCELABLE, why));
        }
        Ok(outgoing::task(&task, usize::MAX))
    }

    async fn subscribe_to_task(
        &self,
        headers: &ServiceParams,
        request: SubscribeToTaskRequest,
    ) -> Result<stream::Responses, A2AError> {
        let account = self.caller(headers, request.tenant.as_deref())?;
        let task = self.api.find(account, &request.id).await?;
        if task.state.has_ended() {
            return Err(A2AError::unsupported_operation(format!("task {} has ended: get it instead", task.run)));
        }
        Ok(stream::follow(&self.api, account, task, usize::MAX))
    }

    async fn get_extended_agent_card(
        &self,
        headers: &ServiceParams,
        request: GetExtendedAgentCardRequest,
    ) -> Result<AgentCard, A2AError> {
        let account = self.caller(headers, request.tenant.as_deref())?;
        Ok(card::extended(&self.api.service().config().server, header(headers, "host"), account))
    }

    async fn create_push_config(
        &self,
        _: &ServiceParams,
        _: TaskPushNotificationConfig,
    ) -> Result<TaskPushNotificationConfig, A2AError> {
        Err(A2AError::push_notification_not_supported())
    }

    async fn get_push_config(
        &self,
        _: &ServiceParams,
        _: GetTaskPushNotificationConfigRequest,
    ) -> Result<TaskPushNotificationConfig, A2AError> {
        Err(A2AError::push_notification_not_supported())
    }

    async fn list_push_configs(
        &self,
        _: &ServiceParams,
        _: ListTaskPushNotificationConfigsRequest,
    ) -> Result<ListTaskPushNotificationConfigsResponse, A2AError> {
        Err(A2AError::push_notification_not_supported())
    }

    async fn delete_push_config(
        &self,
        _: &ServiceParams,
        _: DeleteTaskPushNotificationConfigRequest,
    ) -> Result<(), A2AError> {
        Err(A2AError::push_notification_not_supported())
    }
}

impl From<Error> for A2AError {
    fn from(error: Error) -> Self {
        match error {
            Error::Invalid(why) => Self::invalid_params(why),
            Error::NotNow(why) => Self::unsupported_operation(why),
            Error::NoTask(_) => Self::new(error_code::TASK_NOT_FOUND, error.to_string()),
            _ => Self::internal(error.log_and_conceal()),
        }
    }
}

/// A caller that hangs up drops its request, which must not stop between storing a change and waking the runner.
async fn run_detached(work: impl Future<Output = Result<Task, Error>> + Send + 'static) -> Result<Task, A2AError> {
    Ok(tokio::spawn(work).await.map_err(|error| A2AError::internal(error.to_string()))??)
}

fn header<'a>(headers: &'a ServiceParams, name: &str) -> Option<&'a str> {
    headers.get(name)?.first().map(String::as_str)
}

fn history_length(asked: Option<i32>) -> Result<usize, A2AError> {
    asked.map_or(Ok(usize::MAX), usize::try_from).map_err(|_| A2AError::invalid_params("`historyLength` is negative"))
}
